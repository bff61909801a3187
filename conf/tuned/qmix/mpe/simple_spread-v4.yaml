# @package _global_
total_steps: 200_000
num_envs: 32
algo:
  gamma: 0.9
  lr: 2.0e-3
  lr_end: 0.0
  rollout_steps: 2
  batch_size: 256
  warmup_steps: 10_000
  target_every: 4000
  dueling: true
replay:
  capacity: 250_000
  n_step: 3
model:
  hidden: [128, 128]

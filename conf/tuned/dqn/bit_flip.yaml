# @package _global_
total_steps: 100_000
num_envs: 16
algo:
  gamma: 0.9
  lr: 2.0e-3
  lr_end: 0.0
  rollout_steps: 1
  batch_size: 128
  target_every: 1000
  dueling: true
  epsilon_end: 0.1
model:
  hidden: [256]

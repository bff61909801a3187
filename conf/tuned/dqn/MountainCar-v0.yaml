# @package _global_
total_steps: 120_000
algo:
  lr: 2.0e-3
  lr_end: 0.0
  batch_size: 128
  gamma: 0.98
  rollout_steps: 16
  updates: 4
  target_every: 600
  epsilon_end: 0.05
replay:
  capacity: 20_000
  n_step: 4
model:
  hidden: [128, 128]
  normalize: true

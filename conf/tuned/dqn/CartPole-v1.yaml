# @package _global_
total_steps: 50_000
algo:
  lr: 2.3e-3
  lr_end: 0.0
  rollout_steps: 256
  updates: 128
  target_every: 256
  epsilon_end: 0.04
  epsilon_fraction: 0.16
replay:
  n_step: 3
model:
  hidden: [128, 128]

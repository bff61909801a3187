# @package _global_
total_steps: 200_000
algo:
  rollout_steps: 256
  batch_size: 128
  gamma: 0.9
  lr: 1.0e-3
  lr_end: 0.0
  normalize_values: true
model:
  normalize: true

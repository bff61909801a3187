# @package _global_
total_steps: 1_000_000
num_envs: 16
algo:
  rollout_steps: 256
  epochs: 6
  batch_size: 512
  gamma: 0.999
  gae_lambda: 0.98
  entropy_coef: 0.01
  lr: 1.0e-3
  lr_end: 0.0
  normalize_values: true
model:
  normalize: true

# @package _global_
total_steps: 50_000
num_envs: 8
algo:
  lr: 2.0e-3
  lr_end: 0.0
  rollout_steps: 8
  updates: 4
  batch_size: 256
  target_every: 512
  dueling: true
  epsilon_end: 0.1
  epsilon_fraction: 0.16
replay:
  n_step: 8
model:
  layer_norm: true  # without it, some seeds forget what they have learned
  normalize: true

# @package _global_
total_steps: 100_000
num_envs: 16
algo:
  lr: 2.0e-3
  lr_end: 0.0
  rollout_steps: 2
  tau: 0.03
  alpha: 0.5
  target_entropy_share: 0.7
replay:
  n_step: 5
model:
  normalize: true

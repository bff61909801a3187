# @package _global_
total_steps: 500_000
num_envs: 16
algo:
  rollout_steps: 128
  epochs: 6
  batch_size: 512
  gae_lambda: 0.94
  lr: 1.0e-3
  lr_end: 0.0
  normalize_rewards: true
model:
  normalize: true

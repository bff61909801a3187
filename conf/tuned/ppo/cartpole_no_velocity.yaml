# @package _global_
total_steps: 150_000
algo:
  rollout_steps: 32
  epochs: 10
  gamma: 0.99
  gae_lambda: 0.9
  lr: 1.0e-3
  lr_end: 0.0
  normalize_rewards: true
model:
  activation: relu
  normalize: true

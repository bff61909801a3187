# @package _global_
total_steps: 100_000
algo:
  rollout_steps: 32
  epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  lr: 1.0e-3
  lr_end: 0.0
  clip_end: 0.0

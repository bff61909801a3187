# @package _global_
total_steps: 100_000
num_envs: 32
algo:
  rollout_steps: 32
  epochs: 2
  gamma: 0.9
  gae_lambda: 0.5
  lr: 1.0e-3
  lr_end: 0.0

# @package _global_
total_steps: 500_000
num_envs: 16
algo:
  rollout_steps: 8
  lr_end: 0.0
  normalize_values: true

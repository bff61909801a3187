# @package _global_
total_steps: 500_000
algo:
  lr_end: 0.0
  normalize_values: true

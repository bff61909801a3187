# @package _global_
# The settings of Haarnoja et al. 2018.
total_steps: 1_000_000
algo:
  lr: 3.0e-4
  warmup_steps: 10_000
replay:
  capacity: 1_000_000
model:
  hidden: [256, 256]

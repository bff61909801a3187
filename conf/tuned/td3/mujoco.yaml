# @package _global_
# The settings of Fujimoto et al. 2018, as RL Baselines3 Zoo has them.
total_steps: 1_000_000
algo:
  lr: 1.0e-3
  batch_size: 100
  warmup_steps: 10_000
replay:
  capacity: 1_000_000
model:
  hidden: [400, 300]

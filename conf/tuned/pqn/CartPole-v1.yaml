# @package _global_
total_steps: 500_000
num_envs: 64
algo:
  lr: 3.0e-3
  batch_size: 256
  q_lambda: 0.95
  epsilon_end: 0.2

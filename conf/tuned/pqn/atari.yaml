# @package _global_
# The settings of Gallici et al. 2024.
total_steps: 10_000_000
num_envs: 128
algo:
  lr: 2.5e-4
  lr_end: null
  epsilon_end: 0.001
  epsilon_fraction: 0.1
model:
  hidden: [512]
eval:
  episodes: 10

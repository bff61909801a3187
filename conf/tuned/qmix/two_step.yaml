# @package _global_
# As in Rashid et al. 2018, actions stay random, so that every pair of them is learned alike.
total_steps: 20_000
num_envs: 16
algo:
  lr: 3.0e-3
  lr_end: 0.0
  rollout_steps: 1
  batch_size: 128
  warmup_steps: 500
  target_every: 200
  epsilon_end: 1.0
model:
  hidden: [64]

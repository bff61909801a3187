# @package _global_
# Tuned on Breakout.
total_steps: 500_000
num_envs: 8
algo:
  lr: 2.0e-3
  lr_end: 0.0
  rollout_steps: 2
  batch_size: 128
  warmup_steps: 5000
  target_every: 1000
  dueling: true
  epsilon_end: 0.02
replay:
  n_step: 5

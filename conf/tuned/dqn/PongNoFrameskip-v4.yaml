# @package _global_
# For a short run: n-step returns, little exploration and a small buffer.
total_steps: 500_000
num_envs: 8
algo:
  lr: 2.5e-4
  lr_end: 5.0e-5
  optimizer_eps: 1.0e-5
  rollout_steps: 1
  warmup_steps: 10_000
  target_every: 2000
  double: true
  dueling: true
  epsilon_fraction: 0.15
replay:
  capacity: 100_000
  n_step: 5

# @package _global_
# For a short run: a small network that sees motion, n-step returns and little exploration.
total_steps: 500_000
num_envs: 8
algo:
  lr: 2.5e-4
  lr_end: 5.0e-5
  optimizer_eps: 1.0e-5
  rollout_steps: 1
  warmup_steps: 10_000
  double: true
  dueling: true
model:
  convolutions: [[16, 8, 4], [32, 4, 2]]  # those of Mnih et al. 2013
  motion_gain: 10.0
  hidden: [256]
  layer_norm: true
replay:
  capacity: 100_000
  n_step: 3

# @package _global_
total_steps: 500_000
num_envs: 8
algo:
  lr: 1.0e-3
  lr_end: 0.0
  rollout_steps: 2
  warmup_steps: 5000
  target_every: 2000
replay:
  n_step: 3

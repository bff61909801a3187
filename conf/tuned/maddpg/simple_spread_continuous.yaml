# @package _global_
total_steps: 500_000
num_envs: 16
algo:
  gamma: 0.9
  rollout_steps: 4
  warmup_steps: 10_000
  lr: 2.0e-3
  lr_end: 2.0e-4
  noise: 0.3
replay:
  capacity: 500_000

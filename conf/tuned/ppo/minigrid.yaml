# @package _global_
total_steps: 100_000
num_envs: 16
algo:
  rollout_steps: 64
  epochs: 6
  lr: 1.0e-3
  lr_end: 0.0
  entropy_coef: 0.01
  entropy_coef_end: 0.0
model:
  hidden: [64]
  vf_share_layers: true

# @package _global_
total_steps: 1_000_000
num_envs: 32
algo:
  rollout_steps: 64
  epochs: 4
  lr: 2.0e-3
  lr_end: 0.0
  entropy_coef: 0.01
model:
  vf_share_layers: true

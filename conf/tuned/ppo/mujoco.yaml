# @package _global_
# After Tianshou's settings, with larger minibatches and less noise at the start.
total_steps: 1_000_000
num_envs: 8
algo:
  rollout_steps: 256
  epochs: 10
  batch_size: 128
  lr: 4.0e-4
  lr_end: 0.0
  vf_coef: 0.25
  normalize_rewards: true
  recompute_advantages: true
model:
  normalize: true
  log_std: -1.0

# @package _global_
# For a short run: small batches, quick targets and a falling rate. tuned=sac/mujoco is the
# published setting, for 1M steps.
total_steps: 100_000
algo:
  gamma: 0.98
  lr: 1.5e-3
  lr_end: 2.0e-4
  rollout_steps: 4
  updates: 4
  batch_size: 128
  policy_delay: 2
  warmup_steps: 5000
  tau: 0.01
  alpha: 0.2
model:
  normalize: true

# @package _global_
total_steps: 150_000
algo:
  features: rlrun.policies.features:cartpole
  lr_end: 0.0
  gamma: 0.995  # far enough ahead to see the end of the track

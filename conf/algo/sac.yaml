# @package _global_
defaults:
  - common/off_policy
  - _self_
  - override /replay: uniform
  - override /env: Pendulum-v1

total_steps: 20_000
algo:
  _target_: rlrun.algos.sac.SAC
  lr: 1.0e-3  # learning rate
  tau: 0.005  # Polyak rate of the target critics
  alpha: 1.0  # the temperature at the start; 0 drops the entropy terms
  learn_alpha: true  # tune the temperature towards target_entropy
  target_entropy: null  # null is minus the number of action dimensions

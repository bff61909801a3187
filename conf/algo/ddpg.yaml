# @package _global_
# DDPG (Lillicrap et al. 2016) is TD3 without its three additions. Its noise is Gaussian here.
defaults:
  - td3
  - _self_

algo:
  critics: 1  # no twin
  policy_delay: 1  # no delay
  target_noise: 0.0  # no smoothing

# @package _global_
# A3C (Mnih et al. 2016) is A2C's loss with each gradient computed by a worker, on its own copy.
defaults:
  - a2c
  - _self_
  - override /workers: process

algo:
  needs:
    workers: gradients  # workers send gradients, which are applied as they arrive
  rollout_steps: 10  # steps per env in each worker's gradient

# @package _global_
defaults:
  - common/policy_gradient
  - _self_

total_steps: 300_000
algo:
  _target_: rlrun.algos.a2c.A2C
  rollout_steps: 5  # steps per env between gradient steps
  gae_lambda: 1.0  # 0 is one-step TD, 1 is the n-step return
  lr: 7.0e-4  # learning rate
  optimizer: rmsprop  # as in the paper

# @package _global_
defaults:
  - common/vtrace
  - _self_
  - override /workers: process

total_steps: 300_000
algo:
  _target_: rlrun.algos.impala.IMPALA
  rollout_steps: 16  # steps per env in each batch
  lr: 1.0e-3  # learning rate

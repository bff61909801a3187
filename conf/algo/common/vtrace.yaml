# @package _global_
defaults:
  - policy_gradient
  - _self_

num_envs: 16
algo:
  needs:
    workers: rollouts  # actors keep collecting while the learner learns
  rho_bar: 1.0  # clips the importance ratio in the target and the advantage
  c_bar: 1.0  # clips it in the trace
  entropy_coef: 0.01  # weight of the entropy bonus

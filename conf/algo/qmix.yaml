# @package _global_
# QMIX (Rashid et al. 2018) is DQN on a team's value, mixed from its agents' by the global state.
defaults:
  - dqn
  - _self_
  - override /critic: central
  - override /env: mpe/simple_spread-v4

total_steps: 500_000
num_envs: 8
algo:
  huber: false  # the squared error
critic:
  mixer: qmix
model:
  normalize: true

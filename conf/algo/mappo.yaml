# @package _global_
# MAPPO (Yu et al. 2022) is PPO with a central critic and value normalisation.
defaults:
  - ppo
  - _self_
  - override /critic: central
  - override /env: mpe/simple_spread-v4

total_steps: 500_000
algo:
  normalize_values: true  # learn values standardised by their targets' running statistics
  entropy_coef: 0.01  # weight of the entropy bonus
model:
  normalize: true

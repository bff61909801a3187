# @package _global_
# An Optuna search over the algorithm's own space: rlrun recipe=search algo=dqn seed=0,1,2
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN  # needs no -m
  sweeper:
    space: auto  # search/ALGO.yaml; null searches only the ranges that you give
    n_jobs: 1  # trials proposed at a time; raise it with a parallel launcher
    sampler:
      seed: 0  # the same search proposes the same trials

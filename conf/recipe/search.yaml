# @package _global_
# An Optuna search over keys that every algorithm has: rlrun recipe=search algo=dqn
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN  # needs no -m
  sweeper:
    n_trials: 20  # runs in all
    n_jobs: 1  # runs proposed at a time; raise it with a parallel launcher
    sampler:
      seed: 0  # the same search proposes the same trials
      n_startup_trials: 6  # random trials before the sampler starts to choose
    params:  # typed ranges are added to these, and a typed value holds its key fixed
      algo.lr: tag(log, interval(1e-4, 1e-2))
      algo.gamma: choice(0.95, 0.98, 0.99, 0.995)

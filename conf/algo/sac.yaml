# @package _global_
defaults:
  - common/off_policy
  - _self_
  - override /replay: uniform
  - override /env: Pendulum-v1

total_steps: 20_000
algo:
  _target_: rlrun.algos.sac.SAC
  needs:
    actions: [discrete, continuous]  # the kinds that it can choose
  lr: 1.0e-3  # learning rate
  tau: 0.005  # Polyak rate of the target critics
  critics: 2  # the smallest of their values is the target
  policy_delay: 1  # critic updates per update of the actor and the temperature
  alpha: 1.0  # the temperature at the start; 0 drops the entropy terms
  learn_alpha: true  # tune the temperature towards target_entropy
  target_entropy: null  # null is minus the number of action dimensions or, if Discrete, a share
  target_entropy_share: 0.5  # that share, of the log of the number of legal actions
  quantiles: null  # TQC: each critic learns this many quantiles of the return; null learns its mean
  drop_quantiles: null  # TQC: the highest ones that a target leaves out, per critic; null is 2 in 25

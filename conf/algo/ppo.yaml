# @package _global_
defaults:
  - common/policy_gradient
  - _self_

algo:
  _target_: rlrun.algos.ppo.PPO
  rollout_steps: 128  # steps per env between rounds of learning
  epochs: 10  # passes over each rollout
  batch_size: 256  # rows per gradient step
  gae_lambda: 0.95  # 0 is one-step TD, 1 is Monte Carlo
  clip: 0.2  # how far the probability ratio may leave 1
  clip_end: null  # it moves to this; null holds it
  clip_fraction: 1.0  # the share of total_steps that the move takes
  clip_schedule: linear  # cosine, exponential, [[progress, value], ...] or module:function
  value_clip: null  # how far a value may move in one round; null is any distance
  recompute_advantages: false  # estimate values and advantages again before each epoch
  kl_coef: 0.0  # weight of the KL penalty
  target_kl: null  # ends a round's epochs once the KL passes this; null never does
  normalize_advantages: true  # standardise the advantages of each gradient step

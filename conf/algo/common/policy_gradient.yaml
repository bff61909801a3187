# @package _global_
defaults:
  - optimizer
  - _self_

algo:
  needs:
    actions: [discrete, multi_discrete, continuous, mixed]  # the kinds that it can choose
    bounded: false  # whether continuous actions must have bounds
    data: fresh  # fresh or replayed
    networks: [actor, critic]  # what it trains
    workers: synchronous  # how it uses workers: synchronous, rollouts or gradients
  vf_coef: 0.5  # weight of the value loss
  entropy_coef: 0.0  # weight of the entropy bonus
  entropy_coef_end: null  # it moves to this; null holds it
  entropy_coef_fraction: 1.0  # the share of total_steps that the move takes
  entropy_coef_schedule: linear  # cosine, exponential, [[progress, value], ...] or module:function
  normalize_advantages: false  # standardise the advantages of each gradient step
  normalize_rewards: false  # learn in units of the running spread of the discounted return
  normalize_values: false  # learn values standardised by their targets' running statistics

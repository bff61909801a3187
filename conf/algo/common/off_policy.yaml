# @package _global_
defaults:
  - optimizer
  - _self_

num_envs: 1
algo:
  needs:
    actions: [continuous]  # the kinds that it can choose
    bounded: true  # whether continuous actions must have bounds
    data: replayed  # fresh or replayed
    networks: [actor, critic]  # what it trains
    workers: synchronous  # how it uses workers: synchronous, rollouts or gradients
  rollout_steps: 1  # steps per env between rounds of learning
  updates: 1  # gradient steps per round
  batch_size: 256  # rows per gradient step
  warmup_steps: 1000  # steps of random actions before the first update
  optimizer_eps: 1.0e-8  # added to the optimiser's denominator
  max_grad_norm: null  # null turns clipping off
model:
  activation: relu

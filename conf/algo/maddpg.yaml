# @package _global_
# MADDPG (Lowe et al. 2017) is DDPG whose critics see the global state and all actions.
defaults:
  - ddpg
  - _self_
  - override /critic: central
  - override /env: mpe/simple_spread-v4

total_steps: 500_000
num_envs: 8
algo:
  needs:
    actions: [continuous, discrete, multi_discrete, mixed]  # discrete ones by Gumbel-softmax
  gamma: 0.95  # discount
  tau: 0.01  # Polyak rate of the target networks
  rollout_steps: 2  # steps per env between rounds of learning
  max_grad_norm: 0.5  # null turns clipping off
  logit_penalty: 1.0e-3  # weight of the actor's squared outputs
model:
  normalize: true

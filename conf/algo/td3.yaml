# @package _global_
defaults:
  - common/off_policy
  - _self_
  - override /replay: uniform
  - override /env: Pendulum-v1

total_steps: 20_000
algo:
  _target_: rlrun.algos.td3.TD3
  lr: 1.0e-3  # learning rate
  tau: 0.005  # Polyak rate of the target networks
  critics: 2  # the smallest of their values is the target
  policy_delay: 2  # critic updates per actor update
  noise: 0.1  # spread of the exploration noise, on actions scaled to [-1, 1]
  target_noise: 0.2  # spread of the noise that smooths the target action
  target_noise_clip: 0.5  # and its limit
  logit_penalty: 0.0  # weight of the actor's squared outputs, which keeps them from saturating

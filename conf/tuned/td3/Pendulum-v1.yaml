# @package _global_
total_steps: 20_000
algo:
  gamma: 0.98
  batch_size: 128
  lr: 2.0e-3
  lr_end: 2.0e-4
  noise: 0.3  # enough to find the swing-up
  logit_penalty: 0.01  # an actor whose tanh saturates early never recovers

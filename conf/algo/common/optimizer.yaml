# @package _global_
algo:
  gamma: 0.99  # discount
  lr: 3.0e-4  # learning rate
  lr_end: null  # it moves linearly to this by the end; null holds it
  critic_lr: null  # the critic's own rate, on the same schedule; null follows lr
  optimizer: adam  # adam or rmsprop
  optimizer_eps: 1.0e-5  # added to the optimiser's denominator
  max_grad_norm: 0.5  # null turns clipping off
  grad_clip: network  # network clips each network by its own norm; global clips all by one

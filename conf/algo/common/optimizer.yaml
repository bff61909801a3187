# @package _global_
algo:
  gamma: 0.99  # discount
  reward_clip: null  # learn from rewards held within this of 0; reported returns never change
  lr: 3.0e-4  # learning rate
  lr_end: null  # it moves to this; null holds it
  lr_fraction: 1.0  # the share of total_steps that the move takes
  lr_schedule: linear  # cosine, exponential, [[progress, value], ...] or module:function
  critic_lr: null  # the critic's own rate, on the same schedule; null follows lr
  optimizer: adam  # adam, adamw, rmsprop, or any of torch's: {_target_: torch.optim.SGD}
  weight_decay: 0.0  # of the model's networks, as the optimiser defines it
  optimizer_eps: 1.0e-5  # added to the optimiser's denominator
  max_grad_norm: 0.5  # null turns clipping off
  grad_clip: network  # network clips each network by its own norm; global clips all by one

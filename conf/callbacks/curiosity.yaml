curiosity:
  _target_: rlrun.callbacks.curiosity.Curiosity
  scale: 0.1  # intrinsic reward per unit of prediction error
  features: 32  # width of the learned feature space
  hidden: 64  # width of the module's hidden layers
  forward_share: 0.2  # the forward model's share of the loss; the inverse model has the rest
  lr: 1.0e-3  # the module's own learning rate

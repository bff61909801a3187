grad_flow:
  _target_: rlrun.callbacks.grad_flow.GradFlow
  every: 10  # gradient steps between measurements

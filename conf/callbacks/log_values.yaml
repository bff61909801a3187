log_values:
  _target_: rlrun.callbacks.log_values.LogValues
  samples: 20  # batches sampled, evenly over the run
  rows: 64  # rows kept from each

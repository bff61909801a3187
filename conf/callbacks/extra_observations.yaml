extra_observations:
  _target_: rlrun.callbacks.extra_observations.ExtraObservations
  observations: null  # a list of observations or of sequences of them, or a .npy path
  states: null  # their global states, which a central critic needs to give values
  actions: null  # target actions, one per observation or per sequence
  values: null  # target values, likewise
  loss: null  # or module:function, from the model's output to a scalar
  weight: 1.0  # of the extra terms in the summed loss

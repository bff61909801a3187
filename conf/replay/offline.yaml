defaults:
  - uniform
  - _self_

_target_: rlrun.experience.offline.Offline  # learns from data= alone, and steps no training env
capacity: null  # as many steps as the dataset has

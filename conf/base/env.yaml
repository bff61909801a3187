# @package _global_
env:
  id: ???  # a Gymnasium or PettingZoo id, or module:name
  kwargs: {}  # constructor arguments
  wrappers: []  # in order: module:Class, or {_target_: module.Class, argument: value}
  log_info: []  # info keys logged at the end of each episode
  info_keys: []  # info keys copied into batch.extras at every step
  requires: {}  # modules to import first, each with the package that brings it
  state:
    source: auto  # the global state for critic=central: auto, env, info, obs or joined
    key: state  # its key in info, or in a Dict observation

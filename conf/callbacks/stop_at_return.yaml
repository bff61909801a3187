stop_at_return:
  _target_: rlrun.callbacks.stop_at_return.StopAtReturn
  threshold: null  # stop once an evaluation reaches this; null takes the env's reward_threshold

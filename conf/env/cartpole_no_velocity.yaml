id: CartPole-v1  # with its velocities hidden, it needs model=lstm or model=gru
wrappers:
  - _target_: rlrun.envs.wrappers.KeepIndices
    indices: [0, 2]  # the cart's position and the pole's angle

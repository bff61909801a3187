id: MiniGrid-Empty-8x8-v0  # set env.id for another MiniGrid task
model: cnn
requires:
  minigrid: minigrid
wrappers:
  - minigrid.wrappers:ImgObsWrapper  # the 7 x 7 x 3 view alone
  - _target_: rlrun.envs.wrappers.DeclareHigh
    high: 10  # the largest code of a tile; the space says 255

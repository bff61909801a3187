id: MinAtar/Breakout-v1  # set env.id for another game; v1 has the minimal action set, v0 all six
covers: 'MinAtar/\w+-v[01]'
model: cnn
requires:
  minatar: minatar

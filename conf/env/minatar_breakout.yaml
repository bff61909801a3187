id: MinAtar/Breakout-v1  # 10 x 10 x 4 booleans; set env.id for another MinAtar game
model: cnn
requires:
  minatar: minatar

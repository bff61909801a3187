id: ALE/Pong-v5  # set env.id for another game; ALE/*-v5 has sticky actions, *NoFrameskip-v4 none
covers: 'ALE/\w+-v5|\w+NoFrameskip-v4'
model: cnn
requires:
  ale_py: ale-py
  cv2: opencv-python-headless
preprocessing:
  _target_: rlrun.envs.atari.preprocess
  noop_max: 30  # a game starts with 1 to this many idle frames
  frame_skip: 4  # frames in a step; the agent sees the brighter of the last two
  screen_size: 84  # the side of a frame
  grayscale: true  # false keeps the colours
  stack_size: 4  # frames in an observation
  fire_on_reset: true  # press FIRE to start each life, in games that have it
  life_loss: true  # a lost life is a termination for the learner, and the game goes on
  clip_rewards: true  # the learner gets each reward's sign

id: ALE/Pong-v5  # set env.id for another game
model: cnn
requires:
  ale_py: ale-py
  cv2: opencv-python-headless
kwargs:
  frameskip: 1  # AtariPreprocessing does the skipping
  max_episode_steps: 108_000  # frames: the usual half hour of play
wrappers:
  - gymnasium.wrappers:AtariPreprocessing  # no-op starts, 4 frames a step, 84 x 84 grey
  - _target_: gymnasium.wrappers.FrameStackObservation
    stack_size: 4  # frames in an observation

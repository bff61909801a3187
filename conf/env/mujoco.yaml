id: HalfCheetah-v5  # set env.id for another task; observations and rewards are left as they are
covers: '(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted(Double)?Pendulum|Pusher|Reacher|Swimmer|Walker2d)-v[45]'
requires:
  mujoco: mujoco
  imageio: imageio

# @package _global_
total_steps: 500_000
num_envs: 32
algo:
  rollout_steps: 25
  epochs: 8
  batch_size: 400
  gamma: 0.9
  gae_lambda: 0.9
  lr: 1.0e-3
  lr_end: 0.0
  entropy_coef: 0.03  # or the speaker settles on two messages for three goals
  entropy_coef_end: 0.0
model:
  share_agents: false
  activation: relu

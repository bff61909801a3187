# @package _global_
# The settings of Schulman et al. 2017, as CleanRL has them.
total_steps: 10_000_000
num_envs: 8
algo:
  rollout_steps: 128
  epochs: 4
  batch_size: 256
  lr: 2.5e-4
  lr_end: 0.0
  clip: 0.1
  entropy_coef: 0.01
model:
  hidden: [512]
  vf_share_layers: true
  orthogonal: true
eval:
  episodes: 10
  greedy: false  # a greedy policy can get stuck for a whole game

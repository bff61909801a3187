# @package _global_
# After CleanRL's sac_atari.py, whose copy of the critics every 8,000 steps is a soft update here.
total_steps: 5_000_000
algo:
  lr: 3.0e-4
  optimizer_eps: 1.0e-4
  rollout_steps: 4
  batch_size: 64
  warmup_steps: 20_000
  tau: 0.001
  target_entropy_share: 0.89
replay:
  capacity: 1_000_000
model:
  hidden: [512]
eval:
  episodes: 10
  greedy: false

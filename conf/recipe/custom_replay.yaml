# @package _global_
# DQN keeps trying actions until one succeeds, and stores only that one.
defaults:
  - override /algo: dqn
  - override /env: many_actions
  - override /replay: until_success

total_steps: 100_000
num_envs: 8
algo:
  gamma: 0.5  # no key affects the doors after it
  epsilon_fraction: 0.6  # most random tries fail, so exploring takes many
replay:
  info_key: success
  keep: last

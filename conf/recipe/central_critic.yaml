# @package _global_
# The critic reads the global state from info; the actors never see it. Any algo= with a critic fits.
defaults:
  - override /env: hidden_state
  - override /critic: central

total_steps: 30_000
env:
  state:
    source: info
    key: state

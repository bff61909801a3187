# @package _global_
checkpoint:
  every: null  # null is a fifth of total_steps; 0 leaves only the final checkpoint
  keep: 3  # the latest few, beside the best

log:
  every: null  # steps that each point averages over; null is a hundredth of total_steps

# @package _global_
eval:
  every: null  # null is a tenth of total_steps; 0 leaves only the final evaluation
  episodes: 20  # per evaluation
  max_steps: 10_000  # cuts an episode in an env that declares no time limit

_target_: rlrun.experience.strategies.OnPolicy  # learns from each rollout once

_target_: optuna.samplers.GridSampler
seed: null  # of the order; null draws one, and records it

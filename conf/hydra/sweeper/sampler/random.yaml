_target_: optuna.samplers.RandomSampler
seed: null  # null draws one, and records it

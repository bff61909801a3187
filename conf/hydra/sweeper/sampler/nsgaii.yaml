_target_: optuna.samplers.NSGAIISampler
seed: null  # null draws one, and records it
population_size: 50  # trials in a generation
mutation_prob: null  # of each key; null is one over their number
crossover_prob: 0.9  # that a child has two parents
swapping_prob: 0.5  # of each key, between the parents

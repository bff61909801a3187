_target_: optuna.samplers.TPESampler
seed: null  # null draws one, and records it
n_startup_trials: 6  # random trials before the sampler starts to choose
n_ei_candidates: 24  # points among which it chooses each trial
multivariate: null  # whether keys are modelled together; here and below, null is Optuna's default
consider_prior: null
prior_weight: null
consider_magic_clip: null
consider_endpoints: null
warn_independent_sampling: null

_target_: rlrun.experience.strategies.Replay  # or your own subclass of rlrun.Search
capacity: 100_000  # env steps kept
n_step: 1  # rewards summed before bootstrapping
sequence: 16  # recurrent models: rows learned from in each sampled sequence
burn_in: 8  # recurrent models: rows before them that only refresh the memory
priority: null  # every row is equally likely

algo.lr: tag(log, interval(1e-4, 3e-3))
algo.gamma: choice(0.95, 0.98, 0.99, 0.995)
algo.target_every: choice(100, 250, 500, 1000, 2500)
algo.epsilon_fraction: interval(0.05, 0.5)

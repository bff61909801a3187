algo.lr: tag(log, interval(1e-4, 3e-3))
algo.gamma: choice(0.95, 0.98, 0.99, 0.995)
algo.tau: tag(log, interval(2e-3, 5e-2))
algo.noise: interval(0.05, 0.4)

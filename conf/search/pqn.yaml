algo.lr: tag(log, interval(1e-4, 3e-3))
algo.gamma: choice(0.95, 0.98, 0.99, 0.995)
algo.q_lambda: interval(0.3, 0.95)
algo.epsilon_fraction: interval(0.05, 0.5)

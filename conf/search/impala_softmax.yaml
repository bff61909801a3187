algo.lr: tag(log, interval(1e-4, 1e-2))
algo.gamma: choice(0.95, 0.98, 0.99, 0.995)
algo.policy_lr: tag(log, interval(3e-3, 3e-1))

algo.lr: tag(log, interval(1e-4, 1e-2))
algo.batch_size: choice(32, 64, 128, 256)

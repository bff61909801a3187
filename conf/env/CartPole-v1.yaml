id: CartPole-v1  # the default env

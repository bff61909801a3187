"""The collector, the replay buffer and the strategies that fill it."""

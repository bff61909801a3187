"""A user's parts, each of about the cost of the built-in one that it replaces."""

from torch import nn

import rlrun
from rlrun.algos import PPO


class Encoder(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(space.shape[0], 64), nn.Tanh())


class Head(nn.Linear):
    def forward(self, x):
        return 0.5 * super().forward(x)


class SmoothValues(PPO):
    def value_term(self, batch, value, update):
        return nn.functional.huber_loss(value, update.target, reduction="none")


class SmallBiases(rlrun.Callback):
    def on_loss(self, run, batch, losses):
        return {"biases": rlrun.Weighted(run.model.actor[0].head.bias.square().sum(), 1e-3)}

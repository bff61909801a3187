"""Networks whose outputs are known, for targets and losses that are worked out by hand."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from tests.cases.toys import Spaces, Team
from tests.harness import Spy, hand_built, start

ONE_NUMBER = Box(-10, 10, (1,), np.float32)


def linear(algo, actions=2, **keys):
    """A run whose networks have no hidden layer. `actions` is a count, or a space."""
    settings = {"model.hidden": [], **{f"algo.{key}": value for key, value in keys.items()}}
    space = Discrete(actions) if isinstance(actions, int) else actions
    return start(algo, Spaces, settings, callbacks=[Spy], observations=ONE_NUMBER, actions=space)


@torch.no_grad()
def always(model, role, *outputs):
    """Makes a linear head give these outputs whatever it sees: one list for each copy."""
    layers = list(model.roles[role][0].head.parameters())
    for weight, bias, values in zip(layers[::2], layers[1::2], outputs, strict=True):
        weight.zero_()
        bias.copy_(torch.tensor(values).flatten())


def one_step(mask=None, **columns):
    """It pays 1, and is discounted by 0.9."""
    batch = hand_built([[0]], [[0]], **{"reward": [1], "discount": [0.9], **columns})
    if mask is not None:
        batch.obs.mask = batch.next_obs.mask = np.array([[[mask]]], bool)
    return batch


def terms(started):
    return started.callbacks["Spy"].losses[0][1]


class Relay(Team):
    """Agent 0 acts on steps 0 and 1, and agent 1 on steps 1 and 2. Each meets a time limit."""

    def __init__(self, actions="discrete"):
        super().__init__(actions, lives=(2, 3))

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["agent_0"], 0
        return self.deal(self.agents)

    def step(self, actions):
        _, rewards, ended, never, _ = super().step(actions)
        self.agents += ["agent_1"] * (self.time == 1)
        observations, infos = self.deal({*actions, *self.agents})
        return observations, rewards, never, ended, infos

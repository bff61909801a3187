"""What every way of acting has in common."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch

from rlrun.core.batch import Array, Obs
from rlrun.core.records import State
from rlrun.models.model import Model
from rlrun.policies.forward import ActingPass


class Choice(NamedTuple):
    action: Array  # [B, N, A]
    log_prob: Array  # [B, N], float32
    carry: Array  # [B, N, M] after this step, or None without memory


class Policy(ABC):
    def __init__(self, model: Model, role: str | None) -> None:
        """`role` names the head that acts; with None the model is run only for its memory."""
        self.model, self.role = model, role
        self.action_spec = model.spec.action
        self.steps = 0  # of the run so far, for exploration that changes
        self._forward = ActingPass(model, role)

    def act(self, obs: Obs, carry: Array, rng: np.random.Generator | None) -> Choice:
        """Explores with `rng`, and is greedy without. Arrays lead with `[B, N]`."""
        outputs, carry = self._forward(obs, carry)
        return Choice(*self.choose(outputs, obs, rng), carry)

    @abstractmethod
    def choose(
        self, outputs: Array, obs: Obs, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """The action, and its log-probability."""

    def blank_carry(self, envs: int) -> Array:
        size, agents = self.model.carry_size, len(self.model.spec.agents)
        return np.zeros((envs, agents, size), np.float32) if size else None

    def weights(self) -> State:
        tensors = self.model.state_dict()
        return {"model": {name: x.cpu().numpy().copy() for name, x in tensors.items()}}

    def load_weights(self, weights: State) -> None:
        """Weights that this model lacks, such as a callback's, are passed over."""
        for name, tensor in self.model.state_dict().items():
            tensor.copy_(torch.tensor(weights["model"][name]))

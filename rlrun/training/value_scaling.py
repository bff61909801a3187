"""Chooses the units in which a critic learns: `normalize_values` and `normalize_rewards`."""

import numpy as np
import torch

from rlrun.core.batch import Array, Batch
from rlrun.core.records import State, Update
from rlrun.models.actor_critic import ActorCritic


class ValueScaling:
    """By the mean and spread of the value targets, or by the spread of the discounted return.

    The second is the usual reward normalisation, done in the critic so that rewards, values and
    advantages all stay in the env's units.
    """

    def __init__(self, model: ActorCritic, *, by_returns: bool, gamma: float, envs: int) -> None:
        self._model, self._by_returns, self._gamma = model, by_returns, gamma
        self._returns = np.zeros((envs, len(model.spec.agents)))

    def observe(self, batch: Batch, update: Update, envs: list[int]) -> None:
        samples = self._discounted(batch, envs) if self._by_returns else update.target
        device = self._model.device
        self._model.rescale_values(
            *(torch.tensor(x, device=device) for x in (samples, batch.valid))
        )

    def state_dict(self) -> State:
        return {"returns": self._returns}

    def load_state_dict(self, state: State) -> None:
        self._returns = state["returns"]

    def _discounted(self, batch: Batch, envs: list[int]) -> Array:
        running, rows = self._returns[envs], []
        for reward, first in zip(batch.reward, batch.first, strict=True):
            running = reward + self._gamma * running * ~first
            rows.append(running)
        self._returns[envs] = running
        return np.array(rows)

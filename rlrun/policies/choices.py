"""A policy's choices over one rollout of plain envs, each of which has one agent and no mask.

Neither the weights nor the schedules move within a rollout. So the usual policies do before or
after it, for all rows at once, whatever does not depend on the step before.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from rlrun.core.batch import Array, Obs
from rlrun.policies import sampling

Scores = Callable[[Array], Array]  # from observations `[B, D]` to `[B, actions]`


class Choices(ABC):
    @abstractmethod
    def act(self, seen: Array) -> Array:
        """One action for each env's observation. Neither array needs an agent axis."""

    @abstractmethod
    def finish(self) -> tuple[Array, Array]:
        """The batch's `action` and `log_prob`."""


class StepwiseChoices(Choices):
    """For any policy."""

    def __init__(self, choose: Callable[[Obs], tuple[Array, Array]]) -> None:
        self._choose = choose
        self._actions, self._log_probs = list[Array](), list[Array]()

    def act(self, seen: Array) -> Array:
        action, log_prob = self._choose(Obs(seen[:, None]))
        self._actions.append(action)
        self._log_probs.append(log_prob)
        return action

    def finish(self) -> tuple[Array, Array]:
        return np.array(self._actions), np.array(self._log_probs, np.float32)


class CategoricalChoices(Choices):
    """`sampling.categorical`, with `noise` for each row, env and action."""

    def __init__(self, logits_of: Scores, noise: Array) -> None:
        self._logits_of, self._noise = logits_of, iter(noise)
        self._actions, self._logits = list[Array](), list[Array]()

    def act(self, seen: Array) -> Array:
        logits = self._logits_of(seen)
        action = (logits + next(self._noise)).argmax(1)
        self._logits.append(logits)
        self._actions.append(action)
        return action

    def finish(self) -> tuple[Array, Array]:
        action = _stacked(self._actions)
        log_probs = sampling.log_softmax(_stacked(self._logits), None)
        return action, sampling.pick(log_probs, action[..., 0]).astype(np.float32, copy=False)


class EpsilonGreedyChoices(Choices):
    """`sampling.epsilon_greedy`, for a rollout of this `shape`, `[T, B, 1]`."""

    def __init__(
        self,
        values_of: Scores,
        shape: tuple[int, ...],
        options: int,
        epsilon: float,
        rng: np.random.Generator,
    ) -> None:
        self._values_of, self._epsilon, self._rng = values_of, epsilon, rng
        self._actions, self._log_prob = list[Array](), np.empty(shape, np.float32)
        self._log_prob.fill(math.log(1 - epsilon + epsilon / options))

    def act(self, seen: Array) -> Array:
        values, draws = self._values_of(seen), self._rng.random(len(seen))
        if min(draws.tolist()) >= self._epsilon:
            action = values.argmax(1)
        else:
            action, log_prob = sampling.explored(values, None, self._epsilon, draws, self._rng)
            self._log_prob[len(self._actions), :, 0] = log_prob
        self._actions.append(action)
        return action

    def finish(self) -> tuple[Array, Array]:
        return _stacked(self._actions), self._log_prob


def _stacked(rows: list[Array]) -> Array:
    """`[T, B, 1, values]`"""
    return np.array(rows).reshape(len(rows), len(rows[0]), 1, -1)

"""A cooperative task whose value depends on something that only the global state holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space
from pettingzoo import ParallelEnv

from rlrun.core.batch import Array
from rlrun.envs.demos.answers import agreement, answer_space


class HiddenState(ParallelEnv):  # type: ignore[misc]
    """Each of two agents sees a side and the time. Both earn the share that name their side.

    The first step also pays out a random sum of up to `loan`, which the last step takes back. That
    leaves the return alone, but causes most of the variance of the return still to come.
    No agent observes it: it is in `info["state"]`, with the time and both sides.
    """

    best_return = 5.0
    max_episode_steps = 5

    def __init__(self, actions: Sequence[str] = ("discrete",), loan: float = 6.0) -> None:
        self._largest_loan = loan
        self.metadata = {"name": "hidden_state"}
        self.possible_agents = ["agent_0", "agent_1"]
        self._observation_space = Box(-1, 1, (2,), np.float32)
        self._action_space = answer_space(actions)
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> Space[Any]:
        return self._observation_space

    def action_space(self, agent: str) -> Space[Any]:
        return self._action_space

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self._loan = self._random.uniform(-self._largest_loan, self._largest_loan)
        self._debt = 0.0
        self._time = 0
        return self._deal()

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        agents = self.agents
        scores = [agreement(self._action_space, actions[a], self._sides[a]) for a in agents]
        self._time += 1
        over = self._time == self.max_episode_steps
        debt = 0.0 if over else self._loan
        reward = (1 + sum(scores) / len(scores)) / 2 + debt - self._debt
        self._debt = debt
        observations, infos = self._deal()
        if over:
            self.agents = []
        shared = [dict.fromkeys(agents, value) for value in (reward, over, False)]
        return observations, *shared, infos

    def _deal(self) -> tuple[dict[str, Array], dict[str, Any]]:
        self._sides = {a: 1.0 if self._random.random() < 0.5 else -1.0 for a in self.agents}
        time = self._time / self.max_episode_steps
        state = np.array([self._debt / self._largest_loan, time, *self._sides.values()], np.float32)
        observations = {a: np.array([side, time], np.float32) for a, side in self._sides.items()}
        return observations, {agent: {"state": state} for agent in self.agents}

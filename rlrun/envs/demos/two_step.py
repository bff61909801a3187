"""The two-step game of Rashid et al. 2018 (QMIX, section 5)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space
from pettingzoo import ParallelEnv

from rlrun.core.batch import Array
from rlrun.envs.demos.answers import agreement, answer_space

START, SAFE, RISKY = range(3)
PAYOFFS = {SAFE: ((7.0, 7.0), (7.0, 7.0)), RISKY: ((0.0, 1.0), (1.0, 8.0))}


class TwoStepGame(ParallelEnv):  # type: ignore[misc]
    """The first agent's first action picks the table that pays both agents on the second step.

    The 8 needs both to cooperate. No sum of two utilities fits its table, so VDN settles for 7.
    """

    best_return = 8.0
    max_episode_steps = 2

    def __init__(self, actions: Sequence[str] = ("discrete",)) -> None:
        self.metadata = {"name": "two_step"}
        self.possible_agents = ["agent_0", "agent_1"]
        self.state_space = Box(0, 1, (3,), np.float32)
        self._action_space = answer_space(actions)

    def observation_space(self, agent: str) -> Space[Any]:
        return self.state_space

    def action_space(self, agent: str) -> Space[Any]:
        return self._action_space

    def state(self) -> Array:
        return np.eye(3, dtype=np.float32)[self._stage]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        self.agents, self._stage = list(self.possible_agents), START
        return self._deal()

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        agents, over = self.agents, self._stage != START
        first, second = (int(agreement(self._action_space, actions[a], 1) > 0) for a in agents)
        if over:
            reward, self.agents = PAYOFFS[self._stage][first][second], []
        else:
            reward, self._stage = 0.0, RISKY if first else SAFE
        observations, infos = self._deal()
        shared = [dict.fromkeys(agents, value) for value in (reward, over, False)]
        return observations, *shared, infos

    def _deal(self) -> tuple[dict[str, Array], dict[str, Any]]:
        agents = self.possible_agents
        return {agent: self.state() for agent in agents}, {agent: {} for agent in agents}

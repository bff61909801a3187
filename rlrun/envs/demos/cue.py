"""A test of memory."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rlrun.core.batch import Array
from rlrun.envs.demos.answers import agreement, answer_space


class Cue(gymnasium.Env[Array, Any]):
    """A side is shown at t = 0. The action at t = `delay` earns 1 if it names that side, else -1.

    The observation is the cue (0 once it is gone), and whether the answer is due.
    With no memory the expected return is 0.
    """

    best_return = 1.0

    def __init__(self, actions: Sequence[str] = ("discrete",), delay: int = 4) -> None:
        self.max_episode_steps = delay + 1
        self.observation_space = Box(-1, 1, (2,), np.float32)
        self.action_space = answer_space(actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._side = 1.0 if self.np_random.random() < 0.5 else -1.0
        self._time = 0
        return np.array([self._side, 0], np.float32), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._time += 1
        over = self._time == self.max_episode_steps
        reward = agreement(self.action_space, action, self._side) if over else 0.0
        due = self._time == self.max_episode_steps - 1
        return np.array([0, due], np.float32), reward, over, False, {}

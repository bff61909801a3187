"""A goal so unlikely to be met by chance that it takes hindsight (Andrychowicz et al. 2017)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary


class BitFlip(gymnasium.Env[dict[str, Any], Any]):
    """Each action flips one bit. A step pays -1 unless it makes the bits equal the goal.

    That ends the episode, and sets `info["success"]`. There are as many steps as bits.
    """

    def __init__(self, bits: int = 15) -> None:
        self.max_episode_steps = bits
        self.observation_space = Dict(
            achieved_goal=MultiBinary(bits), desired_goal=MultiBinary(bits)
        )
        self.action_space = Discrete(bits)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        self._bits = self._goal = self._draw()
        while (self._bits == self._goal).all():
            self._goal = self._draw()
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        self._bits[action] ^= 1
        self._time += 1
        solved = bool(self.compute_terminated(self._bits, self._goal, {}))
        late = self._time >= self.max_episode_steps
        return self._observe(), solved - 1.0, solved, late, {"success": solved}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return np.all(achieved_goal == desired_goal, -1)

    def _draw(self) -> Any:
        return self.np_random.integers(2, size=self.max_episode_steps, dtype=np.int8)

    def _observe(self) -> dict[str, Any]:
        return {"achieved_goal": self._bits.copy(), "desired_goal": self._goal.copy()}

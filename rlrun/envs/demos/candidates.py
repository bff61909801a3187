"""A number of actions that changes at every step, for the Tournament wrapper."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence

MOST, FEATURES, ROUNDS = 100, 2, 3


class Candidates(gymnasium.Env[dict[str, Any], Any]):
    """Three picks, each among 2 to 100 candidates with two features.

    The observation says which feature counts, and the pick earns its value. One candidate has 1
    there and the rest at most 0.5; the other feature is a distraction.
    """

    best_return = float(ROUNDS)
    max_episode_steps = ROUNDS

    def __init__(self) -> None:
        self.observation_space = Dict(
            observation=Box(-1, 1, (2,), np.float32),  # the feature that counts as -1 or 1; time
            candidates=Sequence(Box(0, 1, (FEATURES,), np.float32), stack=True),
        )
        self.action_space = Discrete(MOST)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        return self._offer(), {}

    def step(self, action: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        reward = float(self._candidates[action, self._wanted])
        self._time += 1
        return self._offer(), reward, self._time == ROUNDS, False, {}

    def _offer(self) -> dict[str, Any]:
        random = self.np_random
        count = round(2 * (MOST / 2) ** random.random())  # small and large fields are both common
        self._wanted = int(random.integers(FEATURES))
        self._candidates = random.random((count, FEATURES), np.float32)
        self._candidates[:, self._wanted] /= 2
        self._candidates[random.integers(count), self._wanted] = 1
        observation = np.array([2 * self._wanted - 1, self._time / ROUNDS], np.float32)
        return {"observation": observation, "candidates": self._candidates}

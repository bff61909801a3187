"""Hundreds of actions, most of which fail, with no mask to say which."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

DOORS, LOCKS, KEYS, FITTING = 4, 2, 300, 10


class ManyActions(gymnasium.Env[Any, Any]):
    """Four doors in a row, each with one of two locks, and 300 keys of which 10 fit each lock.

    The observation numbers the lock ahead. A key that fits opens the door: the best one earns 1,
    the others 0.1 to 0.5. Any other earns 0, changes nothing, and has `info["success"]` false.
    """

    best_return = float(DOORS)
    max_episode_steps = DOORS * KEYS  # enough to try every key at every door

    def __init__(self) -> None:
        self.observation_space = Discrete(DOORS * LOCKS + 1)  # the last is the way out
        self.action_space = Discrete(KEYS)
        prizes = [1.0, *np.linspace(0.1, 0.5, FITTING - 1).tolist()]
        # A stride that shares no factor with KEYS scatters the keys, and gives no two locks one.
        self.prizes = [
            {(37 * (lock * FITTING + rank) + 11) % KEYS: prize for rank, prize in enumerate(prizes)}
            for lock in range(DOORS * LOCKS)
        ]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        self._face(door=0)
        return self._lock, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._time += 1
        prize = self.prizes[self._lock].get(int(action), 0.0)
        if prize:
            self._face(self._door + 1)
        late = self._time >= self.max_episode_steps
        return self._lock, prize, self._door == DOORS, late, {"success": prize > 0}

    def _face(self, door: int) -> None:
        self._door = door
        self._lock = door * LOCKS + (int(self.np_random.integers(LOCKS)) if door < DOORS else 0)

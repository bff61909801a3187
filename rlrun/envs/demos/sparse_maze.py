"""A reward so sparse that it takes exploration to find."""

from typing import Any

import gymnasium
from gymnasium.spaces import Discrete

MAZE = [
    "S......",
    "######.",
    ".......",
    ".######",
    ".......",
    "######.",
    "G......",
]
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]  # up, right, down, left


class SparseMaze(gymnasium.Env[Any, Any]):
    """A winding corridor whose only reward, 1, lies 30 moves from the start.

    The observation numbers the cell. `info["success"]` says whether the goal was reached.
    """

    best_return = 1.0

    def __init__(self, max_episode_steps: int = 100) -> None:
        self.max_episode_steps = max_episode_steps
        marks = {(y, x): mark for y, row in enumerate(MAZE) for x, mark in enumerate(row)}
        cells = {place: n for n, place in enumerate(p for p in marks if marks[p] != "#")}
        self.start, self.goal = (next(cells[p] for p in cells if marks[p] == m) for m in "SG")
        self.successors = [
            [cells.get((y + down, x + right), cell) for down, right in MOVES]
            for (y, x), cell in cells.items()
        ]
        self.observation_space = Discrete(len(cells))
        self.action_space = Discrete(len(MOVES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell, self._time = self.start, 0
        return self._cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._cell = self.successors[self._cell][action]
        self._time += 1
        found = self._cell == self.goal
        late = self._time >= self.max_episode_steps
        return self._cell, float(found), found, late, {"success": found}

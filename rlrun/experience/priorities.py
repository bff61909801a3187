"""Proportional prioritised sampling (Schaul et al. 2016).

Departure: importance weights are scaled by the largest in the batch, not in the buffer.
"""

import numpy as np

from rlrun.core.batch import Array
from rlrun.core.records import State

_FAN_OUT = 32  # few levels, since each costs some NumPy calls whatever its width
_FLOOR = 1e-6  # keeps a row with no error in play


class Priorities:
    """A sum tree, sampled and updated a level at a time for the whole batch."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.alpha, self.highest = alpha, 1.0
        self._levels: list[Array] = []  # leaves first; each is [nodes above, _FAN_OUT]
        while not self._levels or capacity > 1:
            capacity = -(-capacity // _FAN_OUT)
            self._levels.append(np.zeros((capacity, _FAN_OUT)))

    def add(self, places: Array) -> None:
        """New rows get the highest priority so far, so that each is soon learned from."""
        self._set(places, self.highest)

    def remove(self, places: Array) -> None:
        self._set(places, 0.0)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def update(self, places: Array, errors: Array) -> None:
        priorities = (np.abs(errors).astype(np.float64) + _FLOOR) ** self.alpha
        self.highest = max(self.highest, float(priorities.max()))
        self._set(places, priorities)

    def sample(self, count: int, beta: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Places, and their importance weights."""
        nodes = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            bounds = level[nodes].cumsum(-1)
            # A fresh draw at each level: rounding then can never lead into an empty branch.
            draws = rng.random((count, 1)) * bounds[:, -1:]
            nodes = nodes * _FAN_OUT + (bounds > draws).argmax(-1)
        priorities = self._levels[0].ravel()[nodes]
        return nodes, ((priorities / priorities.min()) ** -beta).astype(np.float32)

    def state_dict(self) -> State:
        return {"levels": self._levels, "highest": self.highest}

    def load_state_dict(self, state: State) -> None:
        self._levels, self.highest = state["levels"], state["highest"]

    def _set(self, nodes: Array, values: Array) -> None:
        for level in self._levels:
            level.ravel()[nodes] = values
            nodes = nodes // _FAN_OUT
            values = level[nodes].sum(-1)

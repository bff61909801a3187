"""The latest actions of a pool, from which a resumed run rebuilds its episodes."""

from math import prod
from typing import Any

import numpy as np

from rlrun.core.batch import Array

# An episode that outlasts these limits starts afresh on resume.
MOST_STEPS = 200_000
MOST_BYTES = 32 * 2**20


class ActionLog:
    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        steps = min(MOST_STEPS, MOST_BYTES // (prod(shape) * np.dtype(dtype).itemsize))
        self._steps, self.dtype = max(1, steps), np.dtype(dtype)
        self._ring = np.empty((self._steps, *shape), dtype)

    def __len__(self) -> int:
        return self._steps

    def record(self, clock: int, columns: slice, action: Array) -> Array:
        """Returns the action as it is kept, which is what a replay will send."""
        kept = self._ring[clock % self._steps, columns]
        kept[...] = action
        return kept

    def record_all(self, clock: int, actions: Array) -> None:
        """Every env's, for the steps from `clock` on."""
        start = clock % self._steps
        if start + len(actions) <= self._steps:
            self._ring[start : start + len(actions)] = actions
            return
        for later, action in enumerate(actions):
            self._ring[(clock + later) % self._steps] = action

    def between(self, start: int, end: int, columns: slice) -> Array | None:
        """None if the log no longer has them all."""
        if end - start > self._steps:
            return None
        return self._ring[np.arange(start, end) % self._steps, columns]

"""Averages each metric over a logging interval."""

import logging
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from rlrun.core.records import State

log = logging.getLogger("rlrun")


class Metrics:
    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}  # total and count
        self._skipped: set[str] = set()
        # While a compiled step runs, what it logs waits here: a graph cannot read a number.
        self.held: list[tuple[Any, Any]] | None = None

    def add(self, metrics: Mapping[str, float]) -> None:
        sums = self._sums
        for name, value in metrics.items():
            if (entry := sums.get(name)) is None:
                sums[name] = [value, 1]
            else:
                entry[0] += value
                entry[1] += 1

    def add_unchecked(self, metrics: Mapping[Any, Any]) -> None:
        """Takes any scalar, of Python, NumPy or torch. Anything else is skipped with a warning."""
        if self.held is not None:
            self.held += [
                (k, x.detach() if isinstance(x, Tensor) else x) for k, x in metrics.items()
            ]
            return
        for key, value in metrics.items():
            name = str(key)
            try:
                self.add({name: float(value.item() if hasattr(value, "item") else value)})
            except (TypeError, ValueError, RuntimeError, OverflowError):
                if name not in self._skipped:
                    self._skipped.add(name)
                    log.warning(f"The metric {name!r} is not one number, so it is not logged.")

    def means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self._sums.items()}

    def drain(self) -> dict[str, float]:
        means, self._sums = self.means(), {}
        return means

    def state_dict(self) -> State:
        return dict(self._sums)

    def load_state_dict(self, state: State) -> None:
        self._sums = state

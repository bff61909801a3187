"""Training time and where it goes. Start-up, compilation and evaluation are left out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter

from rlrun.core.records import Rollout, State


class Clock:
    def __init__(self) -> None:
        self._banked = 0.0
        self._since: float | None = None
        self._parts = dict.fromkeys(["env", "acting", "learning", "logging", "checkpoints"], 0.0)
        self._lap = (0, 0.0)  # steps and seconds at the last report

    @property
    def seconds(self) -> float:
        return self._banked + (0.0 if self._since is None else perf_counter() - self._since)

    def start(self) -> None:
        self._since = perf_counter()

    def stop(self) -> None:
        self._banked, self._since = self.seconds, None

    def add_round(self, rollout: Rollout, learning: float, compiling: Mapping[str, float]) -> None:
        self._parts["env"] += rollout.env_seconds
        in_all, for_step = sum(compiling.values()), compiling.get("step", 0.0)
        self._parts["acting"] += rollout.acting_seconds - (in_all - for_step)
        self._parts["learning"] += learning - for_step
        self._banked -= in_all

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        """Counts only while the clock runs: the last checkpoint is no share of training."""
        before = self.seconds
        yield
        self._parts[part] += self.seconds - before

    def lap(self, steps: int) -> dict[str, float]:
        """Speed, and each part's share of the time, since the last lap."""
        now = self.seconds
        taken, seconds = steps - self._lap[0], now - self._lap[1]
        if taken <= 0 or seconds <= 0:
            return {}
        shares = {f"time/{part}": spent / seconds for part, spent in self._parts.items()}
        self._lap, self._parts = (steps, now), dict.fromkeys(self._parts, 0.0)
        return {"speed/steps_per_second": taken / seconds, **shares}

    def state_dict(self) -> State:
        return {"seconds": self.seconds, "lap": self._lap, "parts": self._parts}

    def load_state_dict(self, state: State) -> None:
        self._banked, self._lap, self._parts = state["seconds"], tuple(state["lap"]), state["parts"]

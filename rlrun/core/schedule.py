"""A hyperparameter that moves during a run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """Linear from `start` to `end` over the first `steps` env steps, then constant."""

    start: float
    end: float | None = None
    steps: float = 0

    def __call__(self, steps: int) -> float:
        if self.end is None:
            return self.start
        if steps >= self.steps:
            return self.end
        return self.start + (self.end - self.start) * steps / self.steps

    def scaled_to(self, start: float) -> "Schedule":
        """The same shape, from another starting value."""
        if self.end is None or self.start == 0:
            return Schedule(start)
        return Schedule(start, self.end * start / self.start, self.steps)

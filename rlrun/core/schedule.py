"""A hyperparameter that moves during a run."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from rlrun.core.errors import Refusal, RunError
from rlrun.core.imports import resolve

# A name in _CURVES, [progress, value] points, or a function from progress to the value.
Shape = str | Sequence[Sequence[float]] | Callable[[float], float]
_CURVES: dict[str, Callable[[float, float, float], float]] = {
    "cosine": lambda start, end, done: end + (start - end) * (1 + math.cos(math.pi * done)) / 2,
    "exponential": lambda start, end, done: start * (end / start) ** done,
}


@dataclass(frozen=True)
class Schedule:
    """From `start` to `end` over the first `steps` env steps, then constant.

    Points and functions give the values themselves. Points lead on from `start`.
    """

    start: float
    end: float | None = None
    steps: float = 0
    shape: Shape = "linear"
    scale: float = 1.0

    def __call__(self, steps: float) -> float:
        done = 1.0 if steps >= self.steps else steps / self.steps
        if callable(self.shape):
            return self.scale * float(self.shape(done))
        if not isinstance(self.shape, str):
            progress, values = np.transpose([(0, self.start), *self.shape])
            return self.scale * float(np.interp(done, progress, values))
        if self.end is None:
            return self.start
        if done == 1:
            return self.end
        if self.shape == "linear":
            return self.start + (self.end - self.start) * steps / self.steps
        return _CURVES[self.shape](self.start, self.end, done)

    @property
    def moves(self) -> bool:
        return self.end is not None or not isinstance(self.shape, str)

    def scaled_to(self, start: float) -> "Schedule":
        """The same shape, from another starting value."""
        if not self.moves or self.start == 0:
            return Schedule(start)
        if self.end is None:
            return dataclasses.replace(self, scale=start / self.start)
        return dataclasses.replace(self, start=start, end=self.end * start / self.start)


def with_schedules(node: Mapping[str, Any], total_steps: int, section: str) -> dict[str, Any]:
    """`x` becomes one Schedule with `x_end` or `x_schedule`, and any `x_fraction`."""
    node = dict(node)
    for name in [name for name in node if f"{name}_end" in node or f"{name}_schedule" in node]:
        key, start, end = f"{section}.{name}", node[name], node.pop(f"{name}_end", None)
        shape, fraction = node.pop(f"{name}_schedule", "linear"), node.pop(f"{name}_fraction", 1.0)
        for part, value in {"": start, "_end": end or 0, "_fraction": fraction}.items():
            if not _is_number(value):
                raise Refusal(f"{key}{part}={value} should be a number, to make a schedule.")
        shape = _checked_shape(key, shape, start, end)
        end = end if isinstance(shape, str) else None
        node[name] = Schedule(start, end, total_steps * fraction, shape)
    return node


def _checked_shape(key: str, shape: Any, start: float, end: float | None) -> Shape:
    said = f"{key}_schedule={shape}"
    if isinstance(shape, list) and shape and all(map(_is_point, shape)):
        if any(before[0] > after[0] for before, after in pairwise(shape)):
            raise Refusal(f"{said} should list its points in the order of their progress.")
        return shape
    if isinstance(shape, str) and {":", "."} & set(shape):
        return _checked_function(said, resolve(shape, f"{key}_schedule"))
    if shape not in ("linear", *_CURVES):
        raise Refusal(
            f"{said} should be linear, cosine, exponential, module:function, or "
            "[[progress, value], ...] with progress from 0 to 1."
        )
    if shape != "linear" and end is None:
        raise Refusal(f"{said} needs a value to end at. Set {key}_end.")
    if shape == "exponential" and start * (end or 0) <= 0:
        raise Refusal(f"{said} cannot reach or leave 0. Set {key} and {key}_end above it.")
    return str(shape)


def _checked_function(said: str, function: Any) -> Callable[[float], float]:
    def checked(progress: float, fault: type[Exception] = RunError) -> float:
        try:
            value = float(function(progress))
        except (TypeError, ValueError, ArithmeticError) as error:
            raise fault(f"{said} should map progress {progress:g} to a number: {error}.") from error
        if not math.isfinite(value):
            raise fault(f"{said} gave {value} at progress {progress:g}.")
        return value

    checked(0.0, Refusal)
    return checked


def _is_point(point: Any) -> bool:
    is_pair = isinstance(point, list) and len(point) == 2 and all(map(_is_number, point))
    return is_pair and 0 <= point[0] <= 1


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)

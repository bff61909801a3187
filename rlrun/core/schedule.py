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
from rlrun.core.records import State

# A name in _CURVES, [progress, value] points, or a function from progress to the value.
Shape = str | Sequence[Sequence[float]] | Callable[[float], float]
_CURVES: dict[str, Callable[[float, float, float], float]] = {
    "linear": lambda start, end, done: start + (end - start) * done,
    "cosine": lambda start, end, done: end + (start - end) * (1 + math.cos(math.pi * done)) / 2,
    "exponential": lambda start, end, done: start * (end / start) ** done,
}
_DECAYING = ("lr", "epsilon")  # nobody means these to rise without saying from where


@dataclass(frozen=True)
class Schedule:
    """A value that moves from `start` to `end` over `steps` env steps, and then stays there.

    `shape` is `linear`, `cosine` or `exponential`. It may also be a list of `[progress, value]`
    points that follow `start`, or a function of the progress, which runs from 0 to 1.
    """

    start: float
    end: float | None = None
    steps: float = 0
    shape: Shape = "linear"
    scale: float = 1.0
    since: tuple[float, float] = (0, 0)  # the steps and the progress from which a resume led it on

    def __call__(self, steps: float) -> float:
        """The value after this many env steps."""
        if self.end is None and isinstance(self.shape, str):
            return self.start
        done = self.progress(steps)
        if callable(self.shape):
            return self.scale * float(self.shape(done))
        if not isinstance(self.shape, str):
            progress, values = np.transpose([(0, self.start), *self.shape])
            return self.scale * float(np.interp(done, progress, values))
        assert self.end is not None
        if done == 1:
            return self.end
        return _CURVES[self.shape](self.start, self.end, done)

    def progress(self, steps: float) -> float:
        at, done = self.since
        if steps >= self.steps or done == 1:
            return 1.0
        return done + (1 - done) * max(0, steps - at) / (self.steps - at)

    def state_dict(self, steps: float) -> State:
        """`steps` are those at which its value was last used."""
        now = [steps, self.progress(steps)]
        return {"start": self.start, "steps": self.steps, "since": list(self.since), "now": now}

    def resumed(self, state: State | None) -> "Schedule":
        """Over another number of steps, it goes on from where it was, and so never moves back.

        With another `start` it is a new schedule, over the whole run.
        """
        if state is None or state["start"] != self.start:
            return self
        at, done = state["since" if state["steps"] == self.steps else "now"]
        return dataclasses.replace(self, since=(at, done if at < self.steps else 1.0))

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


def settle_schedules(node: dict[str, Any], layers: Sequence[Mapping[str, Any]]) -> list[str]:
    """Keeps the parts of a schedule that come from different places from turning it round.

    `node` is the composed `algo`, and `layers` are its sources, lowest first and the typed values
    last. Returns notices.
    """
    notices = []
    for name in [name for name in node if f"{name}_end" in node]:
        start, end, key = node[name], node[f"{name}_end"], f"algo.{name}"
        _refuse_unused_parts(name, node, layers[-1])
        if not (_is_number(start) and _is_number(end) and _is_curve(node, name)):
            continue
        start_set, end_set = (_last_layer(layers, part) for part in (name, f"{name}_end"))
        start_before = _value_in(layers[: end_set + 1], name)
        if start_set > end_set and _is_number(start_before) and start != end:
            if np.sign(end - start) != np.sign(end - start_before):
                node[f"{name}_end"] = None
                if f"{name}_schedule" in node:
                    node[f"{name}_schedule"] = "linear"
                notices.append(
                    f"{key} stays at {start:g}: {key}_end={end:g} was set for a start of "
                    f"{start_before:g}. To make it move, set {key}_end too."
                )
        elif end_set > start_set and name in _DECAYING and end > start > 0:
            end_before = _value_in(layers[:end_set], f"{name}_end")
            if not (_is_number(end_before) and end_before > start):
                raise Refusal(
                    f"{key}_end={end:g} is above {key}, which is {start:g}, so it would rise all "
                    f"through the run. Set {key} too, whether or not you mean that."
                )
    return notices


def _refuse_unused_parts(name: str, node: Mapping[str, Any], typed: Mapping[str, Any]) -> None:
    key, shape = f"algo.{name}", node.get(f"{name}_schedule")
    if not _is_curve(node, name):
        for part in [f"{name}_end", *[name] * isinstance(shape, str)]:
            if typed.get(part) is not None:
                raise Refusal(
                    f"algo.{part} would have no effect, because {key}_schedule={shape} gives the "
                    f"values. Leave it out, or set {key}_schedule=linear."
                )
    elif node[f"{name}_end"] is None and f"{name}_end" not in typed and f"{name}_fraction" in typed:
        raise Refusal(f"{key}_fraction would have no effect: {key} does not move. Set {key}_end.")


def _is_curve(node: Mapping[str, Any], name: str) -> bool:
    """A misspelt name counts as one, and is refused for what it is when the schedule is made."""
    shape = node.get(f"{name}_schedule", "linear")
    return isinstance(shape, str) and not {":", "."} & set(shape)


def _last_layer(layers: Sequence[Mapping[str, Any]], key: str) -> int:
    return max((place for place, layer in enumerate(layers) if key in layer), default=-1)


def _value_in(layers: Sequence[Mapping[str, Any]], key: str) -> Any:
    return next((layer[key] for layer in reversed(layers) if key in layer), None)


def _checked_shape(key: str, shape: Any, start: float, end: float | None) -> Shape:
    said = f"{key}_schedule={shape}"
    if isinstance(shape, list) and shape and all(map(_is_point, shape)):
        if any(before[0] > after[0] for before, after in pairwise(shape)):
            raise Refusal(f"{said} should list its points in the order of their progress.")
        return shape
    if isinstance(shape, str) and {":", "."} & set(shape):
        return _checked_function(said, resolve(shape, f"{key}_schedule"))
    if shape not in list(_CURVES):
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

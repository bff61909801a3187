"""Lets checkpoints keep what an algorithm has changed about itself, such as an adaptive weight."""

import copy
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.algos.algorithm import Algorithm
from rlrun.core.records import State
from rlrun.core.schedule import Schedule

_KEPT_ELSEWHERE = {"now", "schedules", "steps", "updates", "model", "policy", "target"}
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple}
_STATEFUL = (nn.Module, torch.optim.Optimizer)
_STILL = Schedule(0.0)


class ChangedAttributes:
    """Numbers, text, arrays, tensors, lists, deques and dicts of them; modules and optimisers."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self._schedules = algorithm, dict(algorithm.schedules)
        self._initial = copy.deepcopy(self._present())
        self._initial |= {name: _packed(x.start) for name, x in self._schedules.items()}

    def state_dict(self) -> State:
        return {
            name: {"value": value, "initial": self._initial.get(name)}
            for name, value in self._present().items()
            if name not in self._initial or not _equal(value, self._initial[name])
        }

    def load_state_dict(self, state: State) -> None:
        for name, entry in state.items():
            initial = self._initial.get(name)
            # A key that the resume has set to something else starts from there.
            is_set_anew = isinstance(initial, int | float) and initial != entry["initial"]
            if not is_set_anew:
                self._restore(name, _unpacked(entry["value"], self._algorithm.device))

    @torch.no_grad()
    def _restore(self, name: str, value: Any) -> None:
        present = getattr(self._algorithm, name, None)
        if isinstance(present, _STATEFUL):
            present.load_state_dict(value)
        elif isinstance(present, Tensor) and present.shape == getattr(value, "shape", None):
            present.copy_(value)  # an optimiser may hold it
        else:
            setattr(self._algorithm, name, value)

    def _present(self) -> dict[str, Any]:
        schedules, found = self._algorithm.schedules, {}
        for name, value in vars(self._algorithm).items():
            is_on_schedule = name in schedules and schedules[name] is self._schedules.get(name)
            if not (name in _KEPT_ELSEWHERE or is_on_schedule or schedules.get(name, _STILL).moves):
                with suppress(_NotPlain):
                    found[name] = _packed_attribute(value)
        return found


class _NotPlain(Exception):
    pass


def _packed_attribute(value: Any) -> Any:
    if isinstance(value, _STATEFUL):
        return _packed(dict(value.state_dict()))
    return _packed(value.detach() if isinstance(value, Tensor) else value)


def _packed(value: Any) -> Any:
    """As a checkpoint returns it, with each container's type beside it."""
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return value if isinstance(value, np.ndarray) else ["scalar", np.asarray(value)]
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return ["tensor", value.numpy(force=True)]
    if type(value) is dict:
        return ["dict", [_packed(pair) for pair in value.items()]]
    if type(value) is deque:
        return ["deque", [_packed(item) for item in value], value.maxlen]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, [_packed(item) for item in value]]
    raise _NotPlain


def _unpacked(packed: Any, device: torch.device) -> Any:
    if not isinstance(packed, list):
        return packed
    kind, content, *length = packed
    if kind == "scalar":
        return content[()]
    if kind == "tensor":
        return torch.tensor(content, device=device)
    items = [_unpacked(item, device) for item in content]
    return {**_SEQUENCES, "dict": dict, "deque": deque}[kind](items, *length)


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_equal, one, other))
    return type(one) is type(other) and bool(np.array_equal(one, other))

"""Runs the update step through `torch.compile`, as one graph."""

import sysconfig
import time
from collections.abc import Callable, Mapping, Sequence, Sized
from itertools import chain, islice
from pathlib import Path
from traceback import FrameSummary
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.algorithm import LossFunction, Now
from rlrun.core import torch_private
from rlrun.core.batch import Batch

Result = TypeVar("Result")
Rates = Mapping[str, Sequence[Any]]
_MAX_SHAPES = 4
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])


class NotCompilable(Exception):
    """Raised before any of the step has run. Its text says why, and where."""


class Compiled(Generic[Result]):
    """A graph for each loss function and batch shape. Scheduled values enter as a tensor."""

    def __init__(self, step: Callable[[LossFunction, Batch, Now, Rates], Result]) -> None:
        self._step = step
        self._graphs: dict[Any, Callable[[LossFunction, Batch, Tensor], Result]] = {}
        self.shapes: list[tuple[int, ...]] = []  # of the batches that are compiled for
        self.seconds = 0.0  # spent compiling
        self._read: dict[str, Any] = {}  # what the latest graph depends on
        self._changed = ""  # the last of those that made it stale
        self._has_traced = False

    def takes(self, batch: Batch, may_add: bool) -> bool:
        shape = batch.valid.shape
        if shape not in self.shapes and may_add and len(self.shapes) < _MAX_SHAPES:
            self.shapes.append(tuple(shape))
        return shape in self.shapes

    def __call__(
        self, loss: LossFunction, batch: Batch, now: Now, rates: Rates, layout: int
    ) -> Result:
        numbers = np.array([*now.values(), *chain(*rates.values())], np.float32)
        scalars = torch.from_numpy(numbers).to(batch.valid.device, non_blocking=True)
        key = getattr(loss, "__code__", None), batch.valid.shape, len(now), layout
        started = time.perf_counter()
        try:
            if (graph := self._graphs.get(key)) is None:
                graph = self._graphs[key] = self._compile(list(now), rates, scalars.is_cpu)
            return graph(loss, batch, scalars)
        except torch_private.failures_to_compile() as failure:
            self._has_traced = True
            raise NotCompilable(self._explain(failure)) from failure
        finally:
            if self._has_traced:
                self.seconds += time.perf_counter() - started
                self._has_traced = False

    def _compile(self, names: list[str], rates: Rates, is_cpu: bool) -> Any:
        step, sizes = self._step, {name: len(own) for name, own in rates.items()}

        def whole_step(loss: LossFunction, batch: Batch, scalars: Tensor) -> Result:
            each = iter(scalars.unbind())
            now = {name: next(each) for name in names}
            return step(loss, batch, now, {x: list(islice(each, n)) for x, n in sizes.items()})

        options = {
            "cpp_wrapper": is_cpu,  # on a GPU it would need the CUDA toolkit
            "cpp.use_decompose_tanh": True,
            "fallback_random": True,  # so that dropout draws what it draws uncompiled
        }
        return torch_private.compile_whole(whole_step, self._note_trace, **options)

    def _note_trace(self, read: dict[str, tuple[Any, list[FrameSummary] | None]]) -> None:
        self._has_traced, before = True, self._read
        self._read = {name: _summary(value) for name, (value, _) in read.items()}
        for name in read.keys() & before.keys():
            if before[name] != self._read[name] and (frames := read[name][1]):
                self._changed = f"{_users_line(frames)} reads a value that keeps changing"

    def _explain(self, failure: Exception) -> str:
        reason = str(failure).strip().partition("\n")[0]
        if frames := torch_private.frames_of(failure):
            return f"{_users_line(frames)} cannot be traced: {reason}"
        return self._changed or reason


def _summary(value: Any) -> Any:
    if isinstance(value, int | float | str):
        return value
    return len(value) if isinstance(value, Sized) and not hasattr(value, "shape") else None


def _users_line(frames: Sequence[FrameSummary]) -> str:
    own = [x for x in frames if not any(map(Path(x.filename).is_relative_to, _LIBRARIES))]
    local = [x for x in own if not x.filename.startswith(_INSTALLED)]
    frame = (local or own or frames)[-1]
    return f"{frame.filename}:{frame.lineno} (`{frame.line}`)"


_INSTALLED = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))

"""Runs the update step through `torch.compile`, as one graph."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.algorithm import LossFunction, Now
from rlrun.algos.tracing import Watcher
from rlrun.core.batch import Batch
from rlrun.core.torch_private import WholeGraph, failures_to_compile

Result = TypeVar("Result")
Rates = Mapping[str, Sequence[Any]]
Step = Callable[[LossFunction, Batch, Now, Rates], Result]
_MAX_SHAPES = 4


class NotCompilable(Exception):
    """Raised before any of the step has run. Its text says why, and where."""


class Compiled(Generic[Result]):
    """A graph for each loss function and batch shape.

    Scheduled values enter as a tensor. Any other number is built in until it changes, and is an
    input from then on.
    """

    def __init__(self, step: Step[Result]) -> None:
        self._step = step
        self._graphs: dict[Any, tuple[WholeGraph, Watcher]] = {}
        self.shapes: list[tuple[int, ...]] = []  # of the batches that are compiled for
        self.seconds = 0.0  # spent compiling

    def takes(self, batch: Batch, may_add: bool) -> bool:
        shape = batch.valid.shape
        if may_add and shape not in self.shapes and len(self.shapes) < _MAX_SHAPES:
            self.shapes.append(tuple(shape))
        return shape in self.shapes

    def __call__(
        self, loss: LossFunction, batch: Batch, now: Now, rates: Rates, layout: int
    ) -> Result:
        scalars = torch.from_numpy(np.array([*now.values(), *chain(*rates.values())], np.float32))
        if not batch.valid.is_cpu:
            scalars = scalars.to(batch.valid.device, non_blocking=True)
        key = getattr(loss, "__code__", None), batch.valid.shape, layout
        started = time.perf_counter()
        if key not in self._graphs:
            watcher = Watcher()
            self._graphs[key] = WholeGraph(_whole_step, watcher, _options(scalars.is_cpu)), watcher
        graph, watcher = self._graphs[key]
        traces, names = watcher.traces, tuple(now)
        try:
            result: Result = graph(
                step=self._step, loss=loss, batch=batch, scalars=scalars, names=names, rates=rates
            )
        except failures_to_compile() as failure:
            self.seconds += time.perf_counter() - started
            raise NotCompilable(watcher.explain(failure)) from failure
        if watcher.traces > traces:
            self.seconds += time.perf_counter() - started
        return result


def _whole_step(
    step: Step[Result],
    loss: LossFunction,
    batch: Batch,
    scalars: Tensor,
    names: tuple[str, ...],
    rates: Rates,
) -> Result:
    each = iter(scalars.unbind())
    now = {name: next(each) for name in names}
    return step(
        loss,
        batch,
        now,
        {name: [next(each) for _ in range(len(own))] for name, own in rates.items()},
    )


def _options(is_cpu: bool) -> dict[str, Any]:
    return {
        "cpp_wrapper": is_cpu,  # on a GPU it would need the CUDA toolkit
        "cpp.use_decompose_tanh": True,
        "fallback_random": True,  # so that dropout draws what it draws uncompiled
        "size_asserts": False,  # the batch has been checked, and parameters keep their shapes
    }

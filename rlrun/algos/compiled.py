"""Runs the update step through `torch.compile`, as one graph."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.algorithm import LossFunction, Now
from rlrun.algos.moving import MovingNumbers, put_back
from rlrun.algos.tracing import Watcher
from rlrun.core.batch import Batch
from rlrun.core.records import State
from rlrun.core.torch_private import WholeGraph, failures_to_compile

Result = TypeVar("Result")
Rates = Mapping[str, Sequence[Any]]
Step = Callable[[LossFunction, Batch, Now, Rates], Result]
_MAX_SHAPES = 4


class NotCompilable(Exception):
    """Raised before any of the step has run. Its text says why, and where."""


class Compiled(Generic[Result]):
    """A graph for each loss function and batch shape. Scheduled values enter as a tensor."""

    def __init__(self, step: Step[Result]) -> None:
        self._step = step
        self._graphs: dict[Any, tuple[WholeGraph, Watcher]] = {}
        self.shapes: list[tuple[int, ...]] = []  # of the batches that are compiled for
        self.moving = MovingNumbers()
        self.seconds = 0.0  # spent compiling

    def takes(self, batch: Batch, may_add: bool) -> bool:
        shape = batch.valid.shape
        if may_add and shape not in self.shapes and len(self.shapes) < _MAX_SHAPES:
            self.shapes.append(tuple(shape))
        return shape in self.shapes

    def state_dict(self) -> State:
        """What makes a resumed run take the same graphs, which round in their own ways."""
        return {"shapes": self.shapes, "moving": self.moving.names}

    def load_state_dict(self, state: State) -> None:
        self.shapes, self.moving.names = list(map(tuple, state["shapes"])), state["moving"]

    def __call__(
        self, loss: LossFunction, batch: Batch, now: Now, rates: Rates, layout: int
    ) -> Result:
        scalars = torch.from_numpy(np.array([*now.values(), *chain(*rates.values())], np.float32))
        if not batch.valid.is_cpu:
            scalars = scalars.to(batch.valid.device, non_blocking=True)
        key = getattr(loss, "__code__", None), batch.valid.shape, layout
        arguments = {"step": self._step, "loss": loss, "batch": batch, "scalars": scalars}
        arguments |= {"names": tuple(now), "rates": rates}
        if key in self._graphs:
            whole, _ = self._graphs[key]
            replaced = self.moving.as_tensors(whole.scope(arguments), scalars.device)
            try:
                if graph := whole.fitting(arguments):
                    return cast(Result, graph(**arguments))
            finally:
                put_back(replaced)
        return self._trace(key, arguments, scalars.device)

    def _trace(self, key: Any, arguments: dict[str, Any], device: torch.device) -> Result:
        started = time.perf_counter()
        if key not in self._graphs:
            watcher = Watcher(self.moving)
            self._graphs[key] = WholeGraph(_whole_step, watcher, _options(device)), watcher
        whole, watcher = self._graphs[key]
        self.moving.find_more(whole.scope(arguments))
        replaced = self.moving.as_tensors(whole.scope(arguments), device)
        try:
            return cast(Result, whole.trace(**arguments))
        except failures_to_compile() as failure:
            raise NotCompilable(watcher.explain(failure)) from failure
        finally:
            put_back(replaced)
            self.seconds += time.perf_counter() - started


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


def _options(device: torch.device) -> dict[str, Any]:
    return {
        "cpp_wrapper": device.type == "cpu",  # on a GPU it would need the CUDA toolkit
        "cpp.use_decompose_tanh": True,
        "fallback_random": True,  # so that dropout draws what it draws uncompiled
        "size_asserts": False,  # the batch has been checked, and parameters keep their shapes
    }

"""Runs a function, such as the update step, through `torch.compile` as one graph."""

import time
from collections.abc import Callable, Sequence
from itertools import chain, count
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.core.batch import Batch
from rlrun.core.records import State
from rlrun.core.torch_private import WholeGraph, failures_to_compile
from rlrun.learning.algorithm import LossFunction, Now
from rlrun.learning.moving import MovingNumbers, put_back
from rlrun.learning.optimizer import Rates
from rlrun.learning.tracing import Watcher
from rlrun.models.model import Model
from rlrun.models.unmodified import UNSET, Watch

Step = Callable[[LossFunction, Batch, Now, Rates], Any]
_MAX_SHAPES, _MAX_KEYS = 4, 16
_NUMBERS = count()


class NotCompilable(Exception):
    """Raised before any of the function has run. Its text says why, and where."""


class Compiled:
    """One function, with graphs of its own for each key."""

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        # Dynamo remembers, by a function's name, which sizes have varied, and makes those dynamic.
        # So an earlier run in this process would change this one's graphs.
        code = function.__code__.replace(co_name=f"{function.__name__}_{next(_NUMBERS)}")
        self._function, self._device = FunctionType(code, function.__globals__), device
        self._graphs: dict[Any, tuple[WholeGraph, Watcher]] = {}
        self._moving = MovingNumbers()
        self._seconds = 0.0

    def run(self, key: Any, **arguments: Any) -> Any:
        if key in self._graphs:
            whole, _ = self._graphs[key]
            replaced = self._moving.as_tensors(whole.scope(arguments), self._device)
            try:
                if graph := whole.fitting(arguments):
                    return graph(**arguments)
            finally:
                put_back(replaced)
        return self._trace(key, arguments)

    def seconds_compiling(self) -> float:
        """Since the last call."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def state_dict(self) -> State:
        """What makes a resumed run take the same graphs, which round in their own ways."""
        return {"moving": self._moving.names}

    def load_state_dict(self, state: State) -> None:
        self._moving.names = state["moving"]

    def _trace(self, key: Any, arguments: dict[str, Any]) -> Any:
        started = time.perf_counter()
        if key not in self._graphs:
            if len(self._graphs) == _MAX_KEYS:
                raise NotCompilable("the model's modules, hooks or frozen parts keep changing")
            watcher = Watcher(self._moving)
            self._graphs[key] = self._whole_graph(watcher), watcher
        whole, watcher = self._graphs[key]
        self._moving.find_more(whole.scope(arguments))
        replaced = self._moving.as_tensors(whole.scope(arguments), self._device)
        try:
            return whole.trace(**arguments)
        except failures_to_compile() as failure:
            raise NotCompilable(watcher.explain(failure)) from failure
        finally:
            put_back(replaced)
            self._seconds += time.perf_counter() - started

    def _whole_graph(self, watcher: Watcher) -> WholeGraph:
        options = {
            "cpp_wrapper": self._device.type == "cpu",  # on a GPU it would need the CUDA toolkit
            "cpp.use_decompose_tanh": True,
            "fallback_random": True,  # so that dropout draws what it draws uncompiled
            "size_asserts": False,  # the inputs have been checked, and parameters keep their shapes
        }
        return WholeGraph(self._function, watcher, options)


class CompiledStep(Compiled):
    """A graph for each loss function and batch shape. Scheduled values enter as a tensor."""

    def __init__(self, step: Step, model: Model) -> None:
        super().__init__(_whole_step, model.device)
        self._step, self._model = step, model
        self._watch, self._version = UNSET, 0  # of the model's modules and hooks
        self._shapes: list[tuple[int, ...]] = []  # of the batches that are compiled for

    def takes(self, batch: Batch, may_add: bool) -> bool:
        shape = batch.valid.shape
        if may_add and shape not in self._shapes and len(self._shapes) < _MAX_SHAPES:
            self._shapes.append(tuple(shape))
        return shape in self._shapes

    def __call__(
        self, loss: LossFunction, batch: Batch, now: Now, rates: Rates, is_trained: tuple[bool, ...]
    ) -> Any:
        scalars = torch.from_numpy(np.array([*now.values(), *chain(*rates.values())], np.float32))
        if not batch.valid.is_cpu:
            scalars = scalars.to(self._device, non_blocking=True)
        if self._watch.changed():
            self._watch, self._version = Watch(self._model.modules()), self._version + 1
        code, sizes = getattr(loss, "__code__", None), tuple(map(len, rates.values()))
        key = code, batch.valid.shape, is_trained, sizes, self._version
        names = tuple(now)
        return self.run(
            key, step=self._step, loss=loss, batch=batch, scalars=scalars, names=names, rates=rates
        )

    def state_dict(self) -> State:
        return super().state_dict() | {"shapes": self._shapes}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._shapes = [tuple(shape) for shape in state["shapes"]]


def _whole_step(
    step: Step,
    loss: LossFunction,
    batch: Batch,
    scalars: Tensor,
    names: Sequence[str],
    rates: Rates,
) -> Any:
    each = iter(scalars.unbind())
    now = {name: next(each) for name in names}
    rates = {name: [next(each) for _ in range(len(own))] for name, own in rates.items()}
    return step(loss, batch, now, rates)

"""Runs the update step through `torch.compile`, as one graph."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlrun.algos.algorithm import LossFunction, Now
from rlrun.core.batch import Batch
from rlrun.core.errors import Refusal

Result = TypeVar("Result")
_MAX_GRAPHS = 6


def require_compiler() -> None:
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) is None:
        raise Refusal(
            f"compile=true needs a C++ compiler, and '{compiler}' was not found. "
            "Install one, point CXX at it, or set compile=false."
        )


class Compiled(Generic[Result]):
    """One graph for each loss function and batch shape. Scheduled values enter as a tensor."""

    def __init__(self, step: Callable[[LossFunction, Batch, Now], Result]) -> None:
        self._step = step
        self.graphs: dict[Any, Callable[[Batch, Tensor], Result]] = {}
        self.seconds = 0.0  # spent compiling

    def takes(self, loss: LossFunction, batch: Batch, may_compile: bool) -> bool:
        has_room = may_compile and len(self.graphs) < _MAX_GRAPHS
        return has_room or (loss, batch.valid.shape) in self.graphs

    def __call__(self, loss: LossFunction, batch: Batch, now: Now) -> Result:
        scalars = torch.from_numpy(np.array([*now.values()], np.float32)).to(batch.valid.device)
        if graph := self.graphs.get((loss, batch.valid.shape)):
            return graph(batch, scalars)
        started = time.perf_counter()
        graph = self.graphs[loss, batch.valid.shape] = self._compile(loss, list(now))
        result = graph(batch, scalars)
        self.seconds += time.perf_counter() - started
        return result

    def _compile(self, loss: LossFunction, names: list[str]) -> Callable[[Batch, Tensor], Result]:
        step = self._step

        def whole_step(batch: Batch, scalars: Tensor) -> Result:
            return step(loss, batch, dict(zip(names, scalars.unbind(), strict=True)))

        # torch files graphs under their code object, so each graph gets a code object of its own.
        code = whole_step.__code__.replace()
        own = FunctionType(code, globals(), closure=whole_step.__closure__)
        torch._dynamo.config.trace_autograd_ops = True
        options: dict[str, Any] = {"cpp_wrapper": True, "cpp.use_decompose_tanh": True}
        if loss.__module__.startswith("rlrun."):
            options["guard_filter_fn"] = _guard_the_batch_only
        return torch.compile(own, dynamic=False, options=options)


def _guard_the_batch_only(guards: Sequence[Any]) -> list[bool]:
    """A built-in loss reads nothing else that changes, and checking costs as much as the step."""
    return [
        guard.name.startswith("batch") and guard.guard_type == "TENSOR_MATCH" for guard in guards
    ]

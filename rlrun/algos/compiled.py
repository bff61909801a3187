"""Runs the update step through `torch.compile`, as one graph."""

import os
import shutil
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from rlrun.algos.algorithm import LossFunction, Now
from rlrun.core.batch import Batch
from rlrun.core.errors import Refusal

Result = TypeVar("Result")
_MAX_GRAPHS = 6


def require_compiler() -> None:
    compiler = os.environ.get("CXX", "clang++" if os.uname().sysname == "Darwin" else "g++")
    if shutil.which(compiler) is None:
        raise Refusal(
            f"compile=true needs a C++ compiler, and '{compiler}' was not found. "
            "Install one, point CXX at it, or set compile=false."
        )


class Compiled(Generic[Result]):
    """There is one graph for each loss function and batch shape."""

    def __init__(self, step: Callable[[LossFunction, Batch, Now], Result]) -> None:
        def with_scalars(loss: LossFunction, batch: Batch, scalars: Tensor) -> Result:
            return step(loss, batch, dict(zip(self._names, scalars.unbind(), strict=True)))

        # Compiled code is cached by code object, and an earlier run's graphs would fill that cache.
        own = type(with_scalars)(
            with_scalars.__code__.replace(), globals(), closure=with_scalars.__closure__
        )
        self._graphs = torch.compile(own, dynamic=False, options={"cpp_wrapper": True})
        self._names: list[str] = []
        self._seen: set[Any] = set()
        self.seconds = 0.0  # spent compiling

    def takes(self, loss: LossFunction, batch: Batch, may_compile: bool) -> bool:
        has_room = may_compile and len(self._seen) < _MAX_GRAPHS
        return has_room or (loss, batch.valid.shape) in self._seen

    def __call__(self, loss: LossFunction, batch: Batch, now: Now) -> Result:
        scalars = torch.tensor(list(now.values()), dtype=torch.float32, device=batch.valid.device)
        kind = (loss, batch.valid.shape)
        if kind in self._seen:
            return self._graphs(loss, batch, scalars)  # type: ignore[no-any-return]
        self._names = list(now)
        self._seen.add(kind)
        started = time.perf_counter()
        torch._dynamo.config.trace_autograd_ops = True
        result: Result = self._graphs(loss, batch, scalars)
        self.seconds += time.perf_counter() - started
        return result

"""Acting on the training envs under `compile`, where the network is not all of built-in layers."""

import random
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from rlrun.core.batch import Array, Obs
from rlrun.core.torch_private import WholeGraph
from rlrun.learning.compiled import Compiled, NotCompilable
from rlrun.learning.numpy_backend import as_float32, in_numpy
from rlrun.learning.tracing import Watcher
from rlrun.models.model import Model
from rlrun.policies.acting import head_outputs
from rlrun.policies.numpy_pass import NumPyPass


class CompiledActing(Compiled):
    """`head_outputs` on the training envs, for a network that cannot act in NumPy."""

    def __init__(self, envs: int) -> None:
        super().__init__(head_outputs, torch.device("cpu"))
        self._envs: int | None = envs

    def __call__(
        self, model: Model, role: str | None, obs: Obs, carry: Tensor | None, version: int
    ) -> Any:
        """`version` counts the changes to the model's modules and hooks."""
        if obs.lead[1] == self._envs:
            try:
                return self.run((role, version), model=model, role=role, obs=obs, carry=carry)
            except NotCompilable:  # the update step meets the same code, and names it
                self._envs = None
        return head_outputs(model, role, obs, carry)


class TranslatedChain(Compiled):
    """A chain of layers with some of the user's, as one NumPy function on views of its weights.

    Running the graph computes nothing. It gives that function, which is right until the weights
    move in memory, or something changes that the layers read.
    """

    def __init__(self, envs: int) -> None:
        super().__init__(_through, torch.device("cpu"))
        self._envs: int | None = envs
        self._example = torch.empty(0)

    def __call__(
        self, chain: NumPyPass, envs: int, version: int
    ) -> Callable[[Array], Array] | None:
        """None if the layers must be called as they are."""
        if envs != self._envs:
            return None
        if self._example.shape != (shape := chain.input_shape(envs)):
            self._example = torch.zeros(shape)
        with torch.inference_mode():
            try:
                function = self.run(version, layers=chain.layers[0], x=self._example)
            except NotCompilable:
                function = None
        if not callable(function):
            self._envs = function = None
        return function  # type: ignore[no-any-return]

    def _trace(self, key: Any, arguments: dict[str, Any]) -> Any:
        """A draw from Python's `random` would be an input of the graph, and so be made once."""
        before = random.getstate()
        with warnings.catch_warnings(action="ignore"):  # the update step names what is untraceable
            function = super()._trace(key, arguments)
        has_drawn = random.getstate() != before
        random.setstate(before)
        return None if has_drawn else function

    def _whole_graph(self, watcher: Watcher) -> WholeGraph:
        return WholeGraph(self._function, watcher, {}, self._backend, is_pure=True)

    def _backend(self, traced: fx.GraphModule, *_: Any, **__: Any) -> Callable[..., list[Any]]:
        made: list[Any] = []  # at the first call: tracing it here would disturb Dynamo's own trace

        def bind(*inputs: Tensor) -> list[Any]:
            if not made:
                made.append(in_numpy(traced, inputs))
            function, is_example = made[0], [x is self._example for x in inputs]
            if function is None or not any(is_example):
                return [None]
            arrays, place = list(map(as_float32, inputs)), is_example.index(True)
            before, after = arrays[:place], arrays[place + 1 :]
            return [lambda x: function(*before, x, *after)]

        return bind


def _through(layers: list[nn.Module], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer(x)
    return x

"""Fully connected layers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.core.torch_private import member_tables
from rlrun.models.kernels import affine, tanh_
from rlrun.models.unmodified import UNSET, Watch, is_exactly

Step = Callable[[Tensor], Tensor]
MakeLayer = Callable[[int], nn.Module]  # takes the width
HIDDEN_GAIN = math.sqrt(2)
ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}
_IN_PLACE: dict[type, Step] = {nn.Tanh: tanh_, nn.ReLU: torch.relu_}


class Layers(nn.Sequential):
    """Calling a module costs as much as a small product. So while no layer has been changed or
    hooked, linear layers and their activations run as functions."""

    def __init__(self, *layers: Any) -> None:
        super().__init__(*layers)
        self._watch, self._steps = UNSET, list[Step]()

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            for layer in self:
                if isinstance(layer, nn.Linear) and is_exactly(layer, nn.Linear):
                    x = affine(x, layer.weight, layer.bias)
                else:
                    x = layer(x)
            return x
        if self._watch.changed():
            self._watch = Watch([self, *self], parameters=False, attributes=True)
            self._steps = as_functions(list(self))
        for step in self._steps:
            x = step(x)
        return x


class MLP(Layers):
    """Maps the last axis through `sizes`. With `gain`, that of the output, it is orthogonal."""

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        *,
        gain: float | None = None,
        activate_last: bool = False,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        for depth, (inputs, outputs) in enumerate(pairwise(sizes), 2):
            if depth == len(sizes) and not activate_last:
                self.append(linear(inputs, outputs, gain))
                continue
            self.append(linear(inputs, outputs, None if gain is None else HIDDEN_GAIN))
            if layer_norm:
                self.append(nn.LayerNorm(outputs))
            self.append(ACTIVATIONS[activation]())


def interleaved(
    hidden: Sequence[nn.Module], width: int, before: MakeLayer | None, after: MakeLayer | None
) -> Iterator[nn.Module]:
    """With `before` in front of each linear layer and at the end, and `after` behind each.

    `width` is that of the input, for when there is no layer to tell it.
    """
    for layer in hidden:
        if not isinstance(layer, nn.Linear):
            yield layer
            continue
        width = layer.out_features
        yield from [before(layer.in_features), layer] if before else [layer]
        yield from [after(width)] if after else []
    yield from [before(width)] if before else []


def as_functions(layers: Sequence[nn.Module]) -> list[Step]:
    """For layers that run in this order, and for as long as none of them is changed or hooked."""
    return list(map(_as_function, layers, [None, *layers]))


def _as_function(layer: nn.Module, before: nn.Module | None) -> Step:
    if is_exactly(layer, nn.Linear):
        return partial(_affine, member_tables(layer)[1])
    is_fresh = before is not None and is_exactly(before, nn.Linear)  # nothing else holds it
    return (
        _IN_PLACE.get(type(layer), layer) if is_fresh and is_exactly(layer, type(layer)) else layer
    )


def _affine(parameters: Mapping[str, Tensor], x: Tensor) -> Tensor:
    """They are looked up in every call, since `functional_call` swaps them."""
    return affine(x, parameters["weight"], parameters["bias"])


def linear(inputs: int, outputs: int, gain: float | None) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if gain is not None:
        make_orthogonal(layer, gain)
    return layer


def make_orthogonal(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)

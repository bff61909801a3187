"""Fully connected layers."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from torch import Tensor, nn

from rlrun.models.kernels import run_layer

MakeLayer = Callable[[int], nn.Module]  # takes the width
HIDDEN_GAIN = math.sqrt(2)
ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}


class Layers(nn.Sequential):
    """Its layers run through faster kernels, on a processor that has any."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = run_layer(layer, x)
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


def linear(inputs: int, outputs: int, gain: float | None) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if gain is not None:
        make_orthogonal(layer, gain)
    return layer


def make_orthogonal(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)

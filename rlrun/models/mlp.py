"""Fully connected layers."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import nn

HIDDEN_GAIN = math.sqrt(2)
ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}


class MLP(nn.Sequential):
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


def linear(inputs: int, outputs: int, gain: float | None) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if gain is not None:
        make_orthogonal(layer, gain)
    return layer


def make_orthogonal(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)

"""Fully connected layers."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.models.kernels import affine, tanh_

# They only ever get a fresh product, which they may overwrite: a second one would leave the cache.
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": tanh_,
    "relu": torch.relu_,
    "elu": F.elu,
    "gelu": F.gelu,
    "silu": F.silu,
}


class MLP(nn.Module):
    """Maps the last axis through `sizes`. Several `copies` run as one batched product."""

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        *,
        gain: float | None = None,
        copies: int = 1,
        activate_last: bool = False,
    ) -> None:
        super().__init__()
        self.activation, self.copies, self.activate_last = activation, copies, activate_last
        # A plain list as well: indexing a ParameterList costs more than a small product.
        self.layers: list[tuple[Tensor, Tensor]] = []
        for index, (inputs, outputs) in enumerate(pairwise(sizes)):
            hidden = activate_last or index < len(sizes) - 2
            layer_gain = math.sqrt(2) if hidden and gain is not None else gain
            weight, bias = _new_layer(inputs, outputs, copies, layer_gain)
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
            self.layers.append((weight, bias))

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """With `frozen`, gradients reach `x` but not the weights. Copies join on the last axis."""
        activate, lead = _ACTIVATIONS[self.activation], x.shape[:-1]
        x = x.reshape(-1, x.shape[-1])
        if self.copies > 1:
            x = x.expand(self.copies, -1, -1)
        for index, (weight, bias) in enumerate(self.layers, 1):
            x = affine(bias.detach(), x, weight.detach()) if frozen else affine(bias, x, weight)
            if index < len(self.layers) or self.activate_last:
                x = activate(x)
        if self.copies > 1:
            x = x.transpose(0, 1)
        return x.reshape(*lead, -1)


def _new_layer(
    inputs: int, outputs: int, copies: int, gain: float | None
) -> tuple[nn.Parameter, nn.Parameter]:
    weight, bias = torch.empty(copies, inputs, outputs), torch.zeros(copies, 1, outputs)
    if gain is None:
        weight.uniform_(-(inputs**-0.5), inputs**-0.5)
        bias.uniform_(-(inputs**-0.5), inputs**-0.5)
    else:
        for matrix in weight:
            nn.init.orthogonal_(matrix, gain)
    if copies == 1:
        weight, bias = weight[0].clone(), bias[0, 0].clone()
    return nn.Parameter(weight), nn.Parameter(bias)

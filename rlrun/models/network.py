"""One network: an encoder, perhaps a memory, then fully connected layers."""

import torch
from torch import Tensor, nn

from rlrun.core.spec import ImageSpec
from rlrun.models.encoder import Encoder
from rlrun.models.memory import Memory
from rlrun.models.mlp import MLP
from rlrun.models.options import HeadOptions, ModelOptions

Inputs = tuple[Tensor | None, Tensor | None]  # flat pixels and vector, leading with [T, B, N]


class Trunk(nn.Module):
    """The hidden layers belong to the heads, unless the trunk is `shared` between them."""

    def __init__(
        self,
        images: tuple[ImageSpec, ...],
        vector_size: int,
        options: ModelOptions,
        *,
        shared: bool,
        gain: float | None,
    ) -> None:
        super().__init__()
        encoder = Encoder(images, vector_size, options)
        self.encoder = encoder if encoder.parts else None
        self.size = encoder.size
        self.memory = self.layers = None
        self.carry_size = 0
        if options.cell is not None:
            self.memory = Memory(options.cell, self.size, options.memory)
            self.size, self.carry_size = options.memory, self.memory.carry_size
        if shared and options.hidden:
            sizes = [self.size, *options.hidden]
            self.layers = MLP(sizes, options.activation, gain=gain, activate_last=True)
            self.size = sizes[-1]

    def forward(
        self,
        pixels: Tensor | None,
        vector: Tensor | None,
        carry: Tensor | None = None,
        first: Tensor | None = None,
        next_pixels: Tensor | None = None,
        next_vector: Tensor | None = None,
    ) -> Tensor:
        """Features for each row or, given the next inputs, for each row's successor."""
        x = self._encode(pixels, vector)
        if self.memory is not None:
            assert carry is not None and first is not None
            successor = None
            if next_pixels is not None or next_vector is not None:
                successor = self._encode(next_pixels, next_vector).flatten(1, 2)
            outputs = self.memory(x.flatten(1, 2), carry.flatten(0, 2), first.flatten(1), successor)
            x = outputs.unflatten(1, first.shape[1:])
        return x if self.layers is None else self.layers.forward(x)

    def step(self, pixels: Tensor | None, vector: Tensor | None, carry: Tensor) -> Tensor:
        """One step of a recurrent trunk: its features, with the new carry joined behind them."""
        assert self.memory is not None
        lead = carry.shape[:3]
        x, carry = self.memory.step(self._encode(pixels, vector).flatten(0, 2), carry.flatten(0, 2))
        x = x if self.layers is None else self.layers.forward(x)
        return torch.cat([x, carry], -1).reshape(*lead, -1)

    def _encode(self, pixels: Tensor | None, vector: Tensor | None) -> Tensor:
        some = vector if pixels is None else pixels
        assert some is not None
        if self.encoder is None:
            return some
        rows = [None if part is None else part.flatten(0, 2) for part in (pixels, vector)]
        return self.encoder.forward(*rows).reshape(*some.shape[:3], -1)


class Network(nn.Module):
    """What is clipped as one. With shared layers, trunk and heads are separate `Network`s."""

    def __init__(self, trunk: Trunk | None) -> None:
        super().__init__()
        self.trunk = trunk

    def add_head(self, inputs: int, head: HeadOptions, options: ModelOptions) -> None:
        # On a shared trunk a head is linear, unless it has inputs of its own to mix in.
        hidden = options.hidden if self.trunk is not None or head.extra_inputs else []
        sizes = [inputs + head.extra_inputs, *hidden, head.outputs]
        self.head = MLP(sizes, options.activation, gain=head.gain, copies=head.copies)
        if head.log_std:
            self.log_std = nn.Parameter(torch.zeros(head.log_std))

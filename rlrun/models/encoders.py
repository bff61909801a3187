"""The built-in encoder, which is written as a user's would be."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlrun.core.errors import Refusal
from rlrun.core.sets import find_sets, tables
from rlrun.models.mlp import HIDDEN_GAIN, make_orthogonal
from rlrun.models.options import ModelOptions, SetOptions
from rlrun.models.set_encoders import GraphEncoder, SetEncoder, pooled
from rlrun.models.structure import at, categories, leaves

_ATARI_SIZED = 36  # the smallest side that the three strided layers of Mnih et al. 2015 accept
MakePart = Callable[[tuple[int, ...]], nn.Module]
Leaves = list[tuple[tuple[Any, ...], list[int]]]  # each one's keys and categories
Plan = Sequence[Sequence[int]]  # each layer's filters, kernel and stride


class MotionConv2d(nn.Conv2d):
    """Convolves `frames + gain * (frames - their mean)`, so that what moves stands out.

    That map is linear and symmetric, so it is applied to the kernel, which is far smaller.
    """

    def __init__(self, *shape: Any, gain: float) -> None:
        super().__init__(*shape)
        self.gain = gain

    def forward(self, frames: Tensor) -> Tensor:
        kernel = self.weight + self.gain * (self.weight - self.weight.mean(1, keepdim=True))
        return F.conv2d(frames, kernel, self.bias, self.stride, self.padding)


class ChannelNorm(nn.LayerNorm):
    """Normalises each pixel's channels, as PQN does (Gallici et al. 2024)."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class InPlaceReLU(nn.ReLU):
    """In place, the convolutions' pass is a tenth faster."""

    def forward(self, input: Tensor) -> Tensor:
        try:
            return input.relu_()
        except RuntimeError:  # torch forbids it behind a layer that has a backward hook
            return input.relu()


class CNN(nn.Sequential):
    """Convolutions for images of `[channels, rows, columns]`.

    `plan` lists each layer's filters, kernel and stride. The default suits the image's size.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        *,
        plan: Plan | None = None,
        pad: bool = True,
        orthogonal: bool = False,
        motion_gain: float = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        channels, side = shape[0], min(shape[1:])
        plan = plan or _plan_for(side)
        field, step = 1, 1  # the pixels that one output reads, and those from it to the next
        for _, kernel, stride in plan:
            field, step = field + (kernel - 1) * step, step * stride
        if field > side:
            raise Refusal(
                f"model.convolutions needs an image of at least {field} x {field}, and one is "
                f"{shape[1]} x {shape[2]}. Use fewer layers, or smaller kernels or strides."
            )
        rows, columns = (((field - size) % step + 1) // 2 if pad else 0 for size in shape[1:])
        amplifies = motion_gain and channels > 1
        first: Any = partial(MotionConv2d, gain=motion_gain) if amplifies else nn.Conv2d
        for filters, kernel, stride in plan:
            kind, padding = (nn.Conv2d, 0) if self else (first, (rows, columns))
            layer = kind(channels, filters, kernel, stride, padding)
            if orthogonal:
                make_orthogonal(layer, HIDDEN_GAIN)
            self.extend([layer, ChannelNorm(filters)] if layer_norm else [layer])
            self.append(InPlaceReLU())
            channels = filters


def _plan_for(side: int) -> Plan:
    if side >= _ATARI_SIZED:
        return [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
    if side > 16:
        return [(16, 4, 2), (32, 3, 2)]
    return [(16, min(3, side), 1)]  # as in MinAtar (Young and Tian 2019)


class Encoder(nn.Module):
    """Joins the leaves of an observation: images through a `part` each, categories one-hot, and
    a summary of each set or graph, whose items are encoded together with the leaves that are flat.

    Like torch's lazy modules, it makes its parts in the first call, from the shapes that come.
    Given the keys of the set that a `pointer` picks from, it also returns those items' features.
    """

    def __init__(
        self,
        space: Any,
        *,
        part: MakePart = CNN,
        part_axes: int = 3,
        sets: SetOptions | None = None,
        pointer: tuple[Any, ...] | None = None,
    ) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        self._leaves = [x for x in _described(space) if x[0] not in dict(find_sets(space))]
        self._sets = [
            (path, [_described(column) for table in tables(one) for column in table.values()])
            for path, one in find_sets(space)
        ]
        self._make_part, self._part_axes = part, part_axes
        self._set_options, self._pointer = sets or SetOptions(), pointer

    def forward(self, obs: Any) -> Any:
        features, flat, used = [], [], 0
        for path, sizes in self._leaves:
            x = _flat(at(obs, path), sizes, 1) if sizes else at(obs, path)
            if not sizes and x.ndim - 1 == self._part_axes:
                if used == len(self.parts):
                    self.parts.append(self._make_part(tuple(x.shape[1:])).train(self.training))
                x, used = self.parts[used](x), used + 1
                flat += [x.flatten(1)] if self._sets and self._part_axes == 1 else []
            elif self._sets:
                flat.append(x.reshape(x.shape[0], -1))
            features.append(x.reshape(x.shape[0], -1))
        pointed = None
        for index, (path, columns) in enumerate(self._sets, used):
            items, mask = self._items(
                index, at(obs, path), columns, _joined(flat) if flat else None
            )
            features.append(pooled(items, mask))
            pointed = items if path == self._pointer else pointed
        return _joined(features) if pointed is None else (_joined(features), pointed)

    def _items(
        self, index: int, one: dict[str, Any], columns: list[Leaves], context: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The features of each item of one set or graph, and their mask."""
        flat = {
            key: _joined([_flat(at(one[key], path), sizes, 2) for path, sizes in column])
            for key, column in zip(one, columns, strict=True)
            if key in ("items", "nodes", "edges")
        }
        is_new, shared = index == len(self.parts), 0 if context is None else context.shape[1]
        if "items" in flat:
            if is_new:
                made = SetEncoder(flat["items"].shape[2], shared, self._set_options)
                self.parts.append(made.train(self.training))
            return self.parts[index](flat["items"], one["mask"], context), one["mask"]
        nodes, edges, mask = flat["nodes"], flat.get("edges"), one["node_mask"]
        if is_new:
            widths = nodes.shape[2], 0 if edges is None else edges.shape[2], shared
            self.parts.append(GraphEncoder(*widths, self._set_options).train(self.training))
        links = one["edge_links"], one["edge_mask"]
        return self.parts[index](nodes, mask, context, edges, *links), mask


def _described(space: Any) -> Leaves:
    return [(path, categories(leaf)) for path, leaf in leaves(space)]


def _flat(x: Tensor, sizes: list[int], lead: int) -> Tensor:
    """A leaf on one axis behind its `lead` others, with categories one-hot."""
    x = x.reshape(*x.shape[:lead], -1)
    if not sizes:
        return x
    columns = zip(x.unbind(-1), sizes, strict=True)
    return torch.cat([F.one_hot(column, size) for column, size in columns], -1).float()


def _joined(features: list[Tensor]) -> Tensor:
    return torch.cat(features, -1) if len(features) > 1 else features[0]


def image_part(options: ModelOptions) -> MakePart:
    """What the config puts images through."""
    if options.images == "flatten":
        return _flattened
    return partial(
        CNN,
        plan=options.convolutions,
        pad=options.pad_images,
        orthogonal=bool(options.orthogonal),
        motion_gain=options.motion_gain,
        layer_norm=options.conv_layer_norm,
    )


def _flattened(shape: tuple[int, ...]) -> nn.Module:
    return nn.Flatten()

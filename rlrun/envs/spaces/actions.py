"""One agent's actions as rows of numbers, and its action masks as flat arrays."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Space, Tuple

from rlrun.core.batch import Array
from rlrun.core.errors import Refusal
from rlrun.core.spec import ActionSpec
from rlrun.envs.spaces.trees import (
    Leaf,
    Mismatch,
    assemble,
    flat_numbers,
    label,
    leaf_value,
    leaves,
    numbers,
)


class ActionLayout:
    """A row holds the categorical parts, then the continuous values, each in the space's order.

    The env gets `row[i] + start[i]` for categorical part i. For continuous value j, at
    `row[len(spec.choices) + j]`, it gets `clip(value * scale + center, low, high)`, rounded where
    `integer`; scale is 1 and center is 0 where not `bounded`.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.leaves = list(leaves(space, "action"))
        boxes = [leaf for _, leaf in self.leaves if isinstance(leaf, Box)]
        others = [leaf for _, leaf in self.leaves if not isinstance(leaf, Box)]
        self.choices = tuple(size for leaf in others for size in _choices(leaf))
        starts = [np.broadcast_to(getattr(leaf, "start", 0), leaf.shape) for leaf in others]
        self.start = _joined(starts, np.int64)
        self.low = _joined([_bound(box.low, -np.inf) for box in boxes], np.float64)
        self.high = _joined([_bound(box.high, np.inf) for box in boxes], np.float64)
        self.integer = _joined([np.full(b.shape, b.low.dtype.kind != "f") for b in boxes], bool)
        self.bounded = np.isfinite(self.low) & np.isfinite(self.high)
        low, high = np.where(self.bounded, self.low, -1), np.where(self.bounded, self.high, 1)
        self.center, self.scale = (high + low) / 2, (high - low) / 2
        self._plain_start = int(self.start[0]) if _is_plain_index(space) else None
        own = ActionSpec(self.choices, len(self.low), bool(self.bounded.all()))
        if not own.size:
            raise Refusal(f"The env's action space, {space}, leaves nothing to choose.")
        self.pad_to(own)

    def pad_to(self, spec: ActionSpec) -> None:
        """Reads and writes rows of `spec`, which may be wider than this agent's own."""
        self.spec = spec
        self.dtype: Any = np.float32 if spec.continuous else np.int64
        self._continuous = slice(len(spec.choices), len(spec.choices) + len(self.low))
        offsets = np.cumsum([0, *spec.choices])
        real = [offsets[part] + np.arange(size) for part, size in enumerate(self.choices)]
        self._options = _joined(real, np.int64)  # where this agent's options lie in a mask
        self.part_offsets = offsets[:-1]
        self.full_mask = np.zeros(offsets[-1], bool)  # every real option, and no padding
        self.full_mask[self._options] = True
        self.full_mask[self.part_offsets[len(self.choices) :]] = True

    def encode(self, action: Any) -> Array:
        indices: list[Array] = []
        values: list[Array] = []
        for path, leaf in self.leaves:
            name = label("action", path)
            part = numbers(leaf_value(action, path, "action"), name)
            if part.shape != leaf.shape:
                raise Mismatch(
                    f"The {name} has shape {part.shape}, but its space has shape {leaf.shape}."
                )
            (values if isinstance(leaf, Box) else indices).append(part)
        index = _joined(indices, np.float64) - self.start
        if ((index < 0) | (index >= self.choices) | (index != index.round())).any():
            raise Mismatch(f"The action {action} is not in {self.space}.")
        row = np.zeros(self.spec.size, self.dtype)
        row[: len(index)] = index
        centered = _joined(values, np.float64) - self.center
        row[self._continuous] = centered / np.where(self.scale > 0, self.scale, 1)
        return row

    def decode(self, row: Array) -> Any:
        return self.decode_many(np.asarray(row)[None])[0]

    def decode_many(self, rows: Array) -> list[Any]:
        """The env's own action for each of the B rows, given as [B, A], [B, 1, A] or [B]."""
        if self._plain_start is not None and rows.dtype.kind == "i" and rows.size == len(rows):
            actions: list[Any] = rows.ravel().tolist()
            return [a + self._plain_start for a in actions] if self._plain_start else actions
        rows = rows.reshape(len(rows), self.spec.size)
        if isinstance(self.space, Box):
            return _split(self._columns(rows)[0])
        columns = [
            _values(column, leaf)
            for column, (_, leaf) in zip(self._columns(rows), self.leaves, strict=True)
        ]
        return [assemble(self.space, iter(parts)) for parts in zip(*columns, strict=True)]

    def decode_batch(self, rows: Array) -> Any:
        """The same batched leaf by leaf, as a vector env takes it."""
        return assemble(self.space, iter(self._columns(rows)))

    def _columns(self, rows: Array) -> list[Array]:
        indices = values = rows
        if self.choices:
            indices = rows[:, : len(self.choices)].astype(np.int64) + self.start
        if len(self.low):
            values = rows[:, self._continuous] * self.scale + self.center
            values = np.minimum(np.maximum(values, self.low), self.high)
        columns = []
        for _, leaf in self.leaves:
            size = prod(leaf.shape)
            if isinstance(leaf, Box):
                column, values = values[:, :size], values[:, size:]
                column = column if leaf.low.dtype.kind == "f" else column.round()
            else:
                column, indices = indices[:, :size], indices[:, size:]
            columns.append(column.astype(leaf.dtype).reshape(len(rows), *leaf.shape))
        return columns

    def encode_mask(self, mask: Any) -> Array:
        """A mask that is flat, or nested as `space.sample` takes it, as [sum(spec.choices)]."""
        legal = self.full_mask.copy()
        legal[self._options] = _legal(self.space, mask, None)[0]
        return legal

    def encode_masks(self, masks: Any, count: int) -> Array:
        """The same for the masks of a vector env, which has one agent and so no padding."""
        return _legal(self.space, masks, count)

    def can_act(self, legal: Array) -> Array:
        """Whether every categorical part has a legal option, for masks on the last axis."""
        return np.logical_or.reduceat(legal, self.part_offsets, axis=-1).all(-1)


def share_action_spec(layouts: Sequence[ActionLayout]) -> ActionSpec:
    """Makes the layouts pad to one row, and returns its description."""
    choices = tuple(map(max, zip_longest(*(layout.choices for layout in layouts), fillvalue=1)))
    widths = [len(layout.low) for layout in layouts]
    used = tuple(tuple(j < width for j in range(max(widths))) for width in widths)
    bounded = all(layout.bounded.all() for layout in layouts)
    spec = ActionSpec(choices, max(widths), bounded, used if len(set(widths)) > 1 else None)
    for layout in layouts:
        layout.pad_to(spec)
    return spec


def _joined(parts: Sequence[Any], dtype: Any) -> Array:
    return np.concatenate([np.zeros(0, dtype), *(np.ravel(part).astype(dtype) for part in parts)])


def _is_plain_index(space: Space[Any]) -> bool:
    return isinstance(space, Discrete) and space.dtype == np.int64


def _values(column: Array, leaf: Leaf) -> list[Any]:
    """A Discrete's are Python's integers, unless it declares a dtype of its own."""
    if isinstance(leaf, Discrete):
        return list(column.tolist() if _is_plain_index(leaf) else column)
    return _split(column)


def _split(column: Array) -> list[Array]:
    return [column[index, ...] for index in range(len(column))]  # arrays, even with no axes


def _bound(bound: Array, infinity: float) -> Array:
    """Envs often write "no bound" as the largest number that the type holds."""
    largest = np.finfo(np.float32).max if bound.dtype.kind == "f" else np.iinfo(np.int32).max
    wide = bound.astype(np.float64)
    return np.where(np.abs(wide) >= 0.99 * float(largest), infinity, wide)


def _choices(leaf: Leaf) -> list[int]:
    if isinstance(leaf, Box):
        return []
    if isinstance(leaf, MultiBinary):
        return [2] * prod(leaf.shape)
    return [int(leaf.n)] if isinstance(leaf, Discrete) else leaf.nvec.ravel().tolist()


def _legal(space: Space[Any], mask: Any, count: int | None) -> Array:
    """[count, options]. With a count, the mask's arrays lead with that axis already."""
    parts = leaves(space, "action")
    width = int(space.n) if type(space) is Discrete else sum(sum(_choices(p)) for _, p in parts)
    if mask is None or not width:
        return np.ones((count or 1, width), bool)
    if count and isinstance(mask, np.ndarray) and mask.dtype == object:
        return np.concatenate([_legal(space, one, None) for one in mask])  # unbatched tuples
    nested = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        unknown = [key for key in mask if key not in space.spaces and str(key)[:1] != "_"]
        if unknown:
            raise Mismatch(f"The action mask has a key {unknown[0]!r} that the action lacks.")
        return np.hstack([_legal(part, mask.get(key), count) for key, part in space.items()])
    if isinstance(space, Tuple) and nested and len(mask) == len(space):
        return np.hstack([_legal(part, mask[i], count) for i, part in enumerate(space.spaces)])
    flat = _flat_batch(mask, count) if count else flat_numbers(mask, "action mask")[None]
    if isinstance(space, MultiBinary) and 2 * flat.shape[1] == width:
        _require_among(flat, 2, "0 or 1 to force a bit, and 2 to leave the choice")  # as Gymnasium
        return np.stack([flat != 1, flat != 0], -1).reshape(len(flat), width)
    if flat.shape[1] != width:
        raise Mismatch(f"The action mask has {flat.shape[1]} entries, but {space} needs {width}.")
    _require_among(flat, 1, "1 for a legal action and 0 for any other")
    return flat != 0


def _require_among(mask: Array, highest: int, meaning: str) -> None:
    """A list of legal indices, or an additive mask of 0 and -inf, would be misread."""
    if mask.dtype != np.bool_:
        wrong = (mask != 0) & (mask != 1) & (mask != highest)
        if np.count_nonzero(wrong):
            raise Mismatch(f"The action mask holds {mask[wrong][0]}. It must be {meaning}.")


def _flat_batch(masks: Any, count: int) -> Array:
    if isinstance(masks, tuple):
        return np.hstack([_flat_batch(part, count) for part in masks])
    return numbers(masks, "action mask").reshape(count, -1)

"""One agent's observations, checked against its space and copied into typed leaves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space, Tuple

from rlrun.core.batch import Array, Obs
from rlrun.core.errors import Refusal
from rlrun.core.leaves import ABSENT, join_pixels, join_vector
from rlrun.core.sets import LINK, MASK, expanded, find_sets, tables
from rlrun.core.spec import ImageSpec, ObsSpec, Part, SetSpec
from rlrun.envs.spaces.images import ImageRule, holds_bytes
from rlrun.envs.spaces.sets import SetRule, unpack
from rlrun.envs.spaces.trees import Leaf, Mismatch, Path, label, leaf_value, leaves, numbers


class ObservationLayout:
    """A Sequence or Graph has a leaf for each column of its tables, with a first axis of slots."""

    def __init__(
        self, space: Space[Any], rule: ImageRule | None = None, sets: SetRule | None = None
    ) -> None:
        self.space, self.rule, self._limits = space, rule or ImageRule(), sets or SetRule()
        self._sets = list(find_sets(space))
        slots = [rows for found in self._sets for rows in self._limits.slots(*found)]
        self.leaves = list(leaves(expanded(space), "observation"))
        table_of = _table_numbers(self._sets, [path for path, _ in self.leaves])
        self.images = [None if p in table_of else self.rule.spec(leaf) for p, leaf in self.leaves]
        self.parts = _parts(self.leaves, self.images, table_of)
        padded = tuple(_table(self.parts, number, rows) for number, rows in enumerate(slots))
        plain = sum(part.size for part in self.parts if part.table is None)
        self.vector_size = plain + sum(table.size for table in padded)
        images = tuple(image for image in self.images if image)
        if not self.vector_size and not images:
            raise Refusal(
                "The env's observation leaves the actor nothing to see, once the action mask and "
                "what env.drop or env.state.source=obs hides are taken out."
            )
        is_flat = len(self.parts) == 1 and not self.parts[0].categories
        self.spec = ObsSpec(self.vector_size, images, () if is_flat else self.parts, padded)
        in_local = [part for part in self.parts if part.image is not None or not images]
        is_float = any(part.dtype == "float32" or part.table is not None for part in in_local)
        self.dtype: Any = np.float32 if is_float else np.uint8  # of `Obs.local`
        self.readers = [
            _LeafReader(path, leaf, part, self.rule)
            for (path, leaf), part in zip(self.leaves, self.parts, strict=True)
        ]
        # A Box whose one leaf is its flat form already.
        self.is_plain = isinstance(space, Box) and self.parts[0].shape == self.spec.local_shape

    def read(self, obs: Any) -> list[Array]:
        """One observation's leaves, with no leading axis."""
        if self._sets:
            return self._read_with_sets(obs)
        return [x.read(leaf_value(obs, x.path, "observation"), ()) for x in self.readers]

    def read_many(self, observations: Sequence[Any]) -> Obs:
        """A list of B observations, leading with `[B, 1]`."""
        lead = (len(observations),)
        if self.is_plain:
            return Obs(self.readers[0].read(observations, lead)[:, None])
        if self._sets:
            each = zip(*map(self.read, observations), strict=True)
            return self._of_one_agent([np.array(leaf) for leaf in each])
        typed = [
            x.read([leaf_value(obs, x.path, "observation") for obs in observations], lead)
            for x in self.readers
        ]
        return self._of_one_agent(typed)

    def read_batch(self, batch: Any, count: int) -> Obs:
        """The same for observations that a vector env has batched leaf by leaf."""
        if self.is_plain:
            return Obs(self.readers[0].read(batch, (count,))[:, None])
        typed = [x.read(leaf_value(batch, x.path, "observation"), (count,)) for x in self.readers]
        return self._of_one_agent(typed)

    def flat(self, typed: Sequence[Array]) -> tuple[Array, Array]:
        """The pixels and the vector of some leaves. Either may be None."""
        in_bytes = self.dtype == np.uint8 and not self.spec.images
        vector = join_vector(self.parts, typed, "uint8" if in_bytes else "float32")
        return join_pixels(self.parts, typed), vector

    def row(self, value: Any) -> Array:
        """One value as a global state is stored: its pixels, then its vector."""
        if self._sets and isinstance(self.space, Tuple) and isinstance(value, np.ndarray):
            return value  # observations that have been joined already
        return np.concatenate([x.ravel() for x in self.flat(self.read(value)) if x is not None])

    def _read_with_sets(self, obs: Any) -> list[Array]:
        columns: list[tuple[Any, int]] = []  # each with its number of items
        for path, space in self._sets:
            name, limits = label("observation", path), self._limits.slots(path, space)
            found = unpack(space, leaf_value(obs, path, "observation"), name)
            for table, limit, kind in zip(found, limits, ("items", "edges"), strict=False):
                if (count := len(table[0])) > limit:
                    raise Mismatch(
                        f"The {name} has {count:,} {kind}, and there is room for {limit:,}. Raise "
                        f"env.max_{kind}, or for a loaded agent rlrun.load's max_{kind}."
                    )
                columns += [(column, count) for column in (*table, np.ones(count, bool))]
        typed, rest = [], iter(columns)
        for reader, part in zip(self.readers, self.parts, strict=True):
            if part.table is None:
                typed.append(reader.read(leaf_value(obs, part.path, "observation"), ()))
                continue
            typed.append(blank_leaf(self.spec, part, ()))
            column, count = next(rest)
            if count or len(column):
                typed[-1][:count] = reader.read(column, (count,))
        return typed

    def _of_one_agent(self, typed: list[Array]) -> Obs:
        if self.spec.parts:
            return Obs(leaves=tuple([x[:, None] for x in typed]), spec=self.spec)
        return Obs(leaves=tuple([x[:, None] for x in self.flat(typed) if x is not None]))


class _LeafReader:
    """Checks one leaf's values, which lead with some axes, and copies them as they are stored."""

    def __init__(self, path: Path, leaf: Leaf, part: Part, rule: ImageRule) -> None:
        self.path, self._leaf, self._part, self._rule = path, leaf, part, rule
        self._name, self._shape = label("observation", path), leaf.shape
        self._stored = np.dtype(part.dtype)
        is_float = leaf.dtype.kind == "f"
        # Values of these dtypes are of the right kind, whatever they are.
        self._usual = (leaf.dtype, *map(np.dtype, ("float32", "float64") if is_float else ()))
        self._options: Array = None  # how many values each entry may take, from `_start` on
        self._start = np.asarray(getattr(leaf, "start", 0), np.int64)
        if not isinstance(leaf, Box):
            self._options = np.reshape(part.categories or [2] * part.entries, part.shape)
            self._options = self._options.astype(np.uint64)

    def read(self, given: Any, lead: tuple[int, ...]) -> Array:
        try:
            values = np.array(given, order="C")
        except ValueError:
            values = numbers(given, self._name)  # which names the fault
        if values.dtype not in self._usual or values.shape != lead + self._shape:
            self._check(numbers(given, self._name), lead)
        if self._options is not None:
            values = self._indices(values, lead)
        elif self._part.shape != self._shape:
            values = self._rule.arrange(values, self._shape, self._part.shape)
        return values.astype(self._stored, copy=False)

    def _check(self, values: Array, lead: tuple[int, ...]) -> None:
        name, leaf = self._name, self._leaf
        if values.shape != lead + self._shape:
            if self._part.table is not None and values.shape[1:] == self._shape:
                raise Mismatch(f"The {name} has {len(values)} items, and its first leaf {lead[0]}.")
            found = values.shape[len(lead) :] if values.shape[: len(lead)] == lead else values.shape
            raise Mismatch(f"The {name} has shape {found}, but its space has shape {leaf.shape}.")
        if leaf.dtype.kind == "f":
            return
        if not np.isfinite(values).all():
            raise Mismatch(f"The {name} holds NaN or infinity.")
        dtype = leaf.dtype if isinstance(leaf, Box) and holds_bytes(leaf) else np.int64
        with np.errstate(invalid="ignore"):
            lost = values != values.astype(dtype)
        if np.count_nonzero(lost):
            raise Mismatch(
                f"The {name} came as {values.dtype} and holds {values[lost][0]:g}, but its space "
                f"declares {leaf.dtype}, which cannot hold that. Correct the space's dtype."
            )

    def _indices(self, values: Array, lead: tuple[int, ...]) -> Array:
        indices = np.asarray(values.astype(np.int64, copy=False) - self._start)
        outside = indices.view(np.uint64) >= self._options  # unsigned, a negative one is huge
        if np.count_nonzero(outside):
            value = values[outside.reshape(*lead, -1).any(-1)][0]
            raise Mismatch(f"The {self._name} is {value}, which is not in {self._leaf}.")
        return indices


def shared_spec(layouts: Sequence[ObservationLayout]) -> ObsSpec:
    """What several agents are stored as. Those that differ are padded with zeros, in flat form."""
    first = layouts[0]
    if all((layout.spec, layout.parts) == (first.spec, first.parts) for layout in layouts):
        return first.spec
    sets = max((layout.spec.sets for layout in layouts), key=len)
    if any(x.spec.sets != sets[: len(x.spec.sets)] for x in layouts):
        raise Refusal(
            "The agents' sets differ in kind, or in the width of their items, so they cannot be "
            "padded to one shape. Make them alike with env.wrappers; a set may stay empty."
        )
    kinds = {layout.spec.images for layout in layouts} - {()}
    images = next(iter(kinds), ())
    if len(kinds) > 1:
        found = [image for kind in kinds for image in kind]
        if len(found) > len(kinds) or len({image.channels_last for image in found}) > 1:
            raise Refusal(
                "The agents' images differ in number or in channel order, so they cannot be padded "
                "to one shape. Make them alike with env.wrappers."
            )
        a, b, c = (max(image.shape[axis] for image in found) for axis in range(3))
        high, low = max(image.high for image in found), min(image.low for image in found)
        images = (ImageSpec((a, b, c), found[0].channels_last, high, low),)
    plain = max(layout.spec.plain_size for layout in layouts)
    return ObsSpec(plain + sum(table.size for table in sets), images, sets=sets)


def blank_leaf(spec: ObsSpec, part: Part, lead: tuple[int, ...]) -> Array:
    """What is stored for an absent agent, and in a set's padding."""
    return np.full(
        (*lead, *spec.slots(part), *part.shape), ABSENT if part.categories else 0, part.dtype
    )


def _table_numbers(sets: list[tuple[Path, Any]], paths: list[Path]) -> dict[Path, int]:
    """For each leaf that lies in a set."""
    found = [(at, table) for at, space in sets for table in tables(space)]
    columns = {(*at, key): number for number, (at, table) in enumerate(found) for key in table}
    return {path: number for path in paths for x, number in columns.items() if path[: len(x)] == x}


def _table(parts: Sequence[Part], number: int, slots: int) -> SetSpec:
    *own, mask = [part for part in parts if part.table == number]
    if mask.path[-1] == "edge_mask":
        return SetSpec(slots, own[-1].start, is_edges=True)
    if not mask.start:
        raise Refusal(f"The items of the env's {label('observation', mask.path[:-1])} are blank.")
    return SetSpec(slots, mask.start)


def _parts(
    found: list[tuple[Path, Leaf]], images: list[ImageSpec | None], table_of: dict[Path, int]
) -> tuple[Part, ...]:
    parts, pictures, starts = [], 0, Counter[int | None]()
    for (path, leaf), image in zip(found, images, strict=True):
        dtype, table = "uint8" if holds_bytes(leaf) else "float32", table_of.get(path)
        is_quantity = bool(isinstance(leaf, Box) and leaf.dtype != np.bool_)
        shape, picture = tuple(map(int, (image or leaf).shape)), pictures if image else None
        part = Part(path, shape, dtype, (), is_quantity, picture, starts[table], table)
        if isinstance(leaf, Discrete | MultiDiscrete):
            sizes = np.ravel(leaf.n if isinstance(leaf, Discrete) else leaf.nvec)
            part = replace(part, dtype="int32", categories=tuple(sizes.tolist()))
        elif leaf is MASK or leaf is LINK:
            part = replace(part, dtype=leaf.dtype.name, is_quantity=False)
        parts.append(part)
        pictures, starts[table] = pictures + bool(image), starts[table] + part.size
    return tuple(parts)

"""The one batch that every part of a run reads: time-major, `[T, B, N]` (time, env, agent)."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

# A NumPy array while acting and in replay; a torch tensor inside a loss.
Array: TypeAlias = Any


@dataclass(slots=True)
class Obs:
    """Observations as they arrived: copied, never normalised."""

    local: Array  # [..., N, *shape]: what an actor may see
    state: Array = None  # [..., S]: the global state, for a central critic; it has no agent axis
    mask: Array = None  # [..., N, sum(choices)]: True for a legal action
    vector: Array = None  # [..., N, D]: the rest of an observation that has images
    alive: Array = None  # [..., N]: who acts on it; only where several agents have a state
    burn_in: Array = None  # [T, B, N]: replayed rows that only warm the memory up

    def map(self, function: Callable[[Array], Array]) -> Obs:
        return Obs(
            function(self.local),
            None if self.state is None else function(self.state),
            None if self.mask is None else function(self.mask),
            None if self.vector is None else function(self.vector),
            None if self.alive is None else function(self.alive),
            None if self.burn_in is None else function(self.burn_in),
        )

    def __getitem__(self, index: Any) -> Obs:
        return self.map(lambda array: array[index])

    @staticmethod
    def stack(rows: Sequence[Obs]) -> Obs:
        head = rows[0]
        return Obs(
            np.array([row.local for row in rows]),
            None if head.state is None else np.array([row.state for row in rows]),
            None if head.mask is None else np.array([row.mask for row in rows]),
            None if head.vector is None else np.array([row.vector for row in rows]),
            None if head.alive is None else np.array([row.alive for row in rows]),
        )


@dataclass(slots=True)
class Batch:
    """Transitions. Indexing a batch indexes the time and env axes of every field."""

    obs: Obs
    next_obs: Obs  # the true successor, before any reset
    action: Array  # [T, B, N, A], as the policy sampled it
    log_prob: Array  # under the policy that really acted
    reward: Array
    terminated: Array  # no bootstrap; wins over `truncated`
    truncated: Array  # bootstrap, but cut the trace
    first: Array  # memory resets before this row
    valid: Array  # False for dead agents, padding and burn-in
    carry: Array = None  # [T, B, N, M]: the memory before each row, so any slice can start
    discount: Array = None  # replay: gamma to the power of the steps that `reward` spans
    weight: Array = None  # prioritised replay: importance weights
    reach: Array = None  # n-step sequences: the row whose successor this row bootstraps from
    extras: dict[str, Array] = field(default_factory=dict)

    def replace(self, **changes: Any) -> Batch:
        return dataclasses.replace(self, **changes)

    def with_extras(self, **extras: Array) -> Batch:
        return self.replace(extras={**self.extras, **extras})

    def map(self, function: Callable[[Array], Array]) -> Batch:
        return Batch(
            self.obs.map(function),
            self.next_obs.map(function),
            function(self.action),
            function(self.log_prob),
            function(self.reward),
            function(self.terminated),
            function(self.truncated),
            function(self.first),
            function(self.valid),
            None if self.carry is None else function(self.carry),
            None if self.discount is None else function(self.discount),
            None if self.weight is None else function(self.weight),
            None if self.reach is None else function(self.reach),
            {name: function(array) for name, array in self.extras.items()},
        )

    def __getitem__(self, index: Any) -> Batch:
        return self.map(lambda array: array[index])

    def columns(self) -> dict[str, Array]:
        """Every array by a flat name, such as `obs.local` or `extras.cost`."""
        named = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        for name, side, part in _OBS_COLUMNS:
            named[name] = getattr(getattr(self, side), part)
        for name, array in self.extras.items():
            named[f"extras.{name}"] = array
        return {name: array for name, array in named.items() if array is not None}

    @staticmethod
    def from_columns(columns: Mapping[str, Array]) -> Batch:
        parts = [columns.get(name) for name, _, _ in _OBS_COLUMNS]
        extras = {name[7:]: columns[name] for name in columns if name[:7] == "extras."}
        plain: list[Array] = [*map(columns.get, _PLAIN_FIELDS), extras]
        return Batch(Obs(*parts[:_OBS_PARTS]), Obs(*parts[_OBS_PARTS:]), *plain)

    @staticmethod
    def concatenate(batches: Sequence[Batch], axis: int) -> Batch:
        """Side by side, on axis 1, the shorter ones end in rows that are not valid."""
        if len(batches) == 1:
            return batches[0]
        if axis == 1:
            longest = max(len(batch.valid) for batch in batches)
            batches = [batch._padded_to(longest) for batch in batches]
        tables = [batch.columns() for batch in batches]
        return Batch.from_columns(
            {name: np.concatenate([table[name] for table in tables], axis) for name in tables[0]}
        )

    def _padded_to(self, length: int) -> Batch:
        if (own := len(self.valid)) == length:
            return self
        padded = self[np.minimum(np.arange(length), own - 1)]
        padded.valid[own:] = padded.terminated[own:] = padded.truncated[own:] = False
        return padded


_OBS_PARTS = len(dataclasses.fields(Obs))
_PLAIN_FIELDS = [item.name for item in dataclasses.fields(Batch)][2:-1]
_OBS_COLUMNS = [
    (f"{side}.{part.name}", side, part.name)
    for side in ("obs", "next_obs")
    for part in dataclasses.fields(Obs)
]

"""The global state that a central critic reads: where it comes from, and its value as a vector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space

from rlrun.core.batch import Array
from rlrun.core.spec import ObsSpec
from rlrun.envs.observations import ObservationLayout
from rlrun.envs.spaces import Mismatch, flat_numbers, numbers

SOURCES = ("auto", "env", "info", "obs", "joined")
MASK_KEY = "action_mask"


@dataclass
class GlobalState:
    source: str  # env, info, obs or joined
    key: str
    shape: tuple[int, ...] = ()  # as the env gave it at the first reset
    layout: ObservationLayout | None = None  # for a key of the observation, which has a space

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __str__(self) -> str:
        return {
            "env": "env.state()",
            "info": f"info[{self.key!r}]",
            "obs": f"observation[{self.key!r}]",
            "joined": "the joined observations",
        }[self.source]

    def find(self, observations: Sequence[Any], infos: Sequence[Any]) -> Any:
        """The value under the key, from the first agent that has it, or None."""
        for holder in {"obs": observations, "info": infos}.get(self.source, ()):
            if isinstance(holder, Mapping) and holder.get(self.key) is not None:
                return holder[self.key]
        return None

    def array(self, value: Any) -> Array:
        name = f"global state, {self},"
        if self.layout is not None:
            try:
                return self.layout.encode(value)[0]
            except Mismatch as error:
                raise Mismatch(f"The {name} does not fit its space. {error}") from None
        nested = isinstance(value, Mapping | tuple | list)
        return flat_numbers(value, name) if nested else numbers(value, name)

    def encode(self, value: Any) -> Array:
        array = self.array(value)
        self.check_shape(array.shape)
        return array.astype(np.float32).ravel()

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise Mismatch(
                f"The global state, {self}, has shape {shape}, but had shape {self.shape} at the "
                "first reset. Keep its shape fixed."
            )

    def missing(self) -> Mismatch:
        return Mismatch(
            f"The env gave no global state in {self}. It must come with every reset and step; "
            "env.state.source and env.state.key say where to look."
        )


def hides_state(space: Space[Any], source: str, key: str) -> bool:
    """Whether the space has a state key that the actor must not see."""
    if not isinstance(space, Dict) or key not in space.spaces:
        return False
    return source == "obs" or (source == "auto" and bool(set(space.spaces) - {key, MASK_KEY}))


def choose_state(
    source: str,
    key: str,
    spaces: Sequence[Space[Any]],
    infos: Sequence[Any],
    env_state: Any,
) -> GlobalState:
    """Decides from the first reset. `auto` prefers what the env marks as its state by name."""
    keyed = [s[key] for s in spaces if isinstance(s, Dict) and hides_state(s, source, key)]
    in_info = GlobalState("info", key).find((), infos)
    if source == "auto":
        present = {"obs": bool(keyed), "info": in_info is not None, "env": env_state is not None}
        source = next((name for name in present if present[name]), "joined")
    state = GlobalState(source, key)
    value = in_info if source == "info" else env_state
    if source == "obs" and keyed:
        state.layout = ObservationLayout(keyed[0], find_images=False)
        state.shape = (state.layout.vector_size,)
    elif source == "obs" or (source != "joined" and value is None):
        raise state.missing()
    elif source != "joined":
        state.shape = state.array(value).shape
    if not state.size:
        raise Mismatch(f"The global state, {state}, is empty. Choose another env.state.source.")
    return state


def joined_state(spec: ObsSpec, local: Array, vector: Array) -> Array:
    """[B, N, ...] observations as [B, S], with pixels scaled to [0, 1]."""
    rows = local.reshape(*local.shape[:2], -1).astype(np.float32)
    if spec.images:
        rows /= np.repeat([im.high for im in spec.images], [im.size for im in spec.images])
    if vector is not None:
        rows = np.concatenate([rows, vector], -1)
    return rows.reshape(len(rows), -1)

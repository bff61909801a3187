"""From what envs return to checked arrays: observations, masks, global states and info keys."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.core.batch import Array, Obs
from rlrun.core.errors import RunError
from rlrun.envs.layers import layers
from rlrun.envs.spaces.codec import LOST_MASK, Codec, find_mask
from rlrun.envs.spaces.trees import MASK_KEY, Mismatch, all_finite, numbers, pick


class EnvFault(Exception):
    """An error that one env is to blame for. The pool adds the env's number and its step."""

    def __init__(self, index: int, error: Exception) -> None:
        self.index, self.error = index, error


class Reader:
    """`quickly`, `batched` and `scattered` read many envs at once, and give None if anything is
    unusual. `one` reads any env, and names its faults."""

    def __init__(
        self, codec: Codec, envs: Sequence[Any], count: int, info_keys: Sequence[str]
    ) -> None:
        self.codec, self._envs, self._info_keys = codec, envs, info_keys
        self.extra_shapes: dict[str, tuple[int, ...]] = {}
        # Handed out again and again, so nobody may write to them.
        self.everyone = np.ones((count, len(codec.agents)), bool)
        self.nobody = ~self.everyone
        self._encode_many = codec.observation_layouts[0].read_many  # one call fewer on each step
        self._masked = codec.spec.masked
        self._read_plain = codec.observation_layouts[0].readers[0].read
        has_more = self._masked or codec.state is not None or info_keys
        self.is_plain = codec.observation_layouts[0].is_plain and not has_more
        self._gives_mask = {0} if codec.spec.env_masks and not codec.multi_agent else set()
        reads_state = codec.state is not None and codec.state.source != "joined"
        self._needs_each = reads_state or bool(codec.spec.obs.sets)  # env by env
        roles = codec.spec.observation_spaces, codec.spec.action_spaces
        are_alike = all(space == spaces[0] for spaces in roles for space in spaces[1:])
        self._are_alike = are_alike and codec.state is None and not self._needs_each

    @staticmethod
    def env_state(env: Any) -> Any:
        """From the outermost layer with a `state` method. CartPole's `state` is no method."""
        for layer in layers(env):
            if callable(method := getattr(layer, "state", None)):
                return method()
        return None

    def quickly(self, observations: Sequence[Any], infos: Sequence[Any]) -> Obs | None:
        """One observation and one info for each env of one agent."""
        if self._needs_each:
            return None
        try:
            obs = self._encode_many(observations)
            if self._masked:
                masks = list(map(find_mask, observations, infos))
                if not all(isinstance(mask, np.ndarray) and mask.ndim == 1 for mask in masks):
                    return None
                everyone = self.everyone[: len(masks), 0]
                obs.mask = self._masks(numbers(masks, "action mask"), everyone, everyone)
            elif any(infos) and any(MASK_KEY in info for info in infos):
                return None
        except Mismatch:
            return None
        return self._completed(obs)

    def plainly(
        self, observations: Sequence[Any], infos: Sequence[Any], ended: Collection[int]
    ) -> Array:
        """Where `is_plain`: every env's observation, as one array with no agent axis."""
        with_mask = any(infos) and any(MASK_KEY in info for info in infos)
        try:
            values = self._read_plain(observations, (len(observations),))
            if not with_mask and (values.itemsize == 1 or all_finite(values)):
                return values
        except Mismatch:
            pass
        return self.one_by_one(range(len(infos)), observations, infos, ended, ()).leaves[0][:, 0]

    def batched(self, batch: Any, masks: Any, given: Array, acting: Array) -> Obs | None:
        """A vector env's batch. The envs that are `acting` need a mask, which some have `given`."""
        if self._needs_each or self._masked != (masks is not None):
            return None
        try:
            obs = self.codec.encode_batch(batch, len(self.everyone))
            if self._masked:
                obs.mask = self._masks(masks, given, acting)
        except Mismatch:
            return None
        return self._completed(obs)

    def scattered(self, sights: Sequence[tuple[int, int, Any, Any]], count: int) -> Obs | None:
        """Some agents of `count` envs, each as its row, its place, its observation and its info.

        The info is None for an agent that has terminated, which needs no mask.
        """
        acting, ended = ([x for x in sights if (x[3] is None) == y] for y in (False, True))
        if not self._are_alike or len(acting) > len(self.everyone):
            return None
        obs = self.codec.blank().map(lambda x: x[None].repeat(count, 0))
        for some in filter(None, (acting, ended)):
            rows, places, observations, infos = zip(*some, strict=True)
            try:
                if some is acting:
                    read = self.quickly(observations, infos)
                else:
                    read = self._completed(self._encode_many(observations))
            except Mismatch:
                return None
            if read is None:
                return None
            for leaf, new in zip(obs.leaves, read.leaves, strict=True):
                leaf[rows, places] = new[:, 0]
            if read.mask is not None:
                obs.mask[rows, places] = read.mask[:, 0]
                self._gives_mask.update(places)
        return obs

    def one_by_one(
        self,
        indices: Sequence[int],
        observations: Sequence[Any],
        infos: Sequence[Any],
        ended: Collection[int],
        starting: Collection[int],
        states: Sequence[Any] | None = None,
    ) -> Obs:
        """Envs of one agent. `states` are what a vector env's `state()` gave."""
        states = states or [None] * len(indices)
        rows = [
            self.one(
                index, {0: one}, info, () if index in ended else (0,), index in starting, state
            )
            for index, one, info, state in zip(indices, observations, infos, states, strict=True)
        ]
        return self.stack(rows, indices)

    def one(
        self,
        index: int,
        observations: Mapping[int, Any],
        info: Any,
        acting: Collection[int],
        at_reset: bool,
        value: Any = None,
    ) -> Obs:
        """One env's arrays, leading with [N]. `value` is its state, if the driver has found it."""
        state = self.codec.state
        if state and state.source == "env" and value is None:
            value = self.env_state(self._envs[index])
        try:
            obs, gave_mask = self.codec.pack(observations, info, value, acting)
            if state and at_reset and not state.at_reset:  # a reused info may hold a stale one
                obs.state = np.zeros(self.codec.spec.state_size, state.dtype)
            if state and obs.state is None:
                raise state.missing()
            if self._masked:
                self._gives_mask |= gave_mask
                for position in self._gives_mask.intersection(acting) - gave_mask:
                    raise Mismatch(self.codec.who(position) + LOST_MASK)
        except (Mismatch, RunError) as error:
            raise EnvFault(index, error) from None
        return obs

    def stack(self, rows: Sequence[Obs], indices: Sequence[int]) -> Obs:
        obs = Obs.stack(rows)
        for leaf in obs.leaves:
            self.check_finite(leaf, "observation", indices)
        if obs.state is not None:
            self.check_finite(obs.state, "global state", indices)
        return obs

    def check_finite(self, array: Array, name: str, indices: Sequence[int]) -> None:
        """Row i of the array came from env `indices[i]`."""
        if array.dtype.kind == "f" and not all_finite(array):
            where = np.argwhere(~np.isfinite(array))[0]
            who = "" if name == "global state" else self.codec.who(where[1])
            message = f"{who}The {name} holds NaN or infinity ({array[tuple(where)]})."
            raise EnvFault(indices[where[0]], RunError(message))

    def extras(self, infos: Mapping[tuple[int, int], Mapping[str, Any]]) -> dict[str, Array]:
        """The `info_keys` as float32, from the info of each (env, agent) that acted."""
        extras: dict[str, Array] = {}
        for key in self._info_keys:
            for place, info in infos.items():
                if (found := pick(info, key)) is None:
                    raise EnvFault(place[0], self.missing(key, info))
                value = self.extra(place[0], key, found)
                if key not in extras:
                    extras[key] = np.zeros((*self.nobody.shape, *value.shape), np.float32)
                extras[key][place] = value
        return extras

    def extra(self, index: int, key: str, found: Any, *, batched: bool = False) -> Array:
        try:
            value = numbers(found, f"info[{key!r}]")
            shape = value.shape[batched:]
            if shape != (known := self.extra_shapes.setdefault(key, shape)):
                raise Mismatch(f"info[{key!r}] changed its shape from {known} to {shape}.")
        except Mismatch as error:
            raise EnvFault(index, error) from None
        return value

    def missing(self, key: str, info: Mapping[str, Any]) -> Mismatch:
        return Mismatch(
            f"The step's info has no {key!r}; its keys are {list(info)}. The env must give it at "
            "every step, since env.info_keys or replay.info_key names it."
        )

    def _masks(self, masks: Any, given: Array, acting: Array) -> Array:
        layout = self.codec.action_layouts[0]
        legal = layout.encode_masks(masks, len(acting))
        usable = layout.can_act(legal) & given
        if not usable.all():
            if (acting & ~usable).any():
                raise Mismatch("An env that must act has no mask, or no legal action.")
            legal[~usable] = True
        return legal[:, None]

    def _completed(self, obs: Obs) -> Obs | None:
        for leaf in obs.leaves:
            if leaf.itemsize > 1 and not all_finite(leaf):
                return None
        if self.codec.state is not None:
            obs.state = self.codec.joined_state(obs)
        return obs

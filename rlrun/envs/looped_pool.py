"""A pool of separate envs, stepped in a loop. Every episode starts from a seed of its own."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rlrun.core.batch import Array, Obs
from rlrun.core.errors import RunError
from rlrun.envs.codec import LOST_MASK
from rlrun.envs.pool import EnvPool, PoolOptions
from rlrun.envs.spaces import Mismatch, numbers

STEP_RESULT = "step() must return (observation, reward, terminated, truncated, info)."


class LoopedPool(EnvPool):
    def __init__(self, envs: list[Any], ids: Sequence[int], options: PoolOptions) -> None:
        super().__init__(envs, ids, options)
        self._indices = range(len(envs))
        self._gives_mask: set[int] = set()  # the agents that have given one
        starts = self._fresh_starts()
        self._describe_from(starts)
        self._begin(starts)
        self._running = True

    @abstractmethod
    def _describe_from(self, starts: list[tuple[Any, Any]]) -> None: ...

    @abstractmethod
    def _begin(self, starts: list[tuple[Any, Any]]) -> None:
        """Sets `obs`, `alive` and `first` from each env's reset."""

    def _fresh_starts(self) -> list[tuple[Any, Any]]:
        return [self._reset_env(index, self._draw_seed(index)) for index in self._indices]

    def _restart(self) -> None:
        self._begin(self._fresh_starts())

    def _logged_actions(self) -> list[Array | None]:
        return [self._actions_since(int(self._started[index]), index) for index in self._indices]

    def _rewind(self, actions: list[Array]) -> list[tuple[Any, Any]]:
        """Puts each episode's actions back into the log, and resets each env as it was reset."""
        self._clock = max(map(len, actions))
        for index, rows in enumerate(actions):
            self._started[index] = self._clock - len(rows)
            self._action_log[self._started[index] : self._clock, index] = rows
        return [self._reset_env(index, self._seeds[index]) for index in self._indices]

    def _observe(
        self, index: int, observations: Mapping[int, Any], info: Any, acting: Collection[int]
    ) -> Obs:
        """One env's arrays, with a named error for whatever the env failed to give."""
        state = self.codec.state
        value = self._state_method(index)() if state and state.source == "env" else None
        try:
            obs, gave_mask = self.codec.pack(observations, info, value, acting)
            if state and obs.state is None:
                raise state.missing()
            if self.spec.masked:
                self._gives_mask |= gave_mask
                for position in self._gives_mask.intersection(acting) - gave_mask:
                    raise Mismatch(self.codec.who(position) + LOST_MASK)
        except (Mismatch, RunError) as error:
            raise self._fault(index, error) from None
        return obs

    def _reward(self, index: int, reward: Any) -> float:
        try:
            array = numbers(reward, "reward")
            if array.size != 1:
                raise Mismatch(f"The reward must be one number, but has shape {array.shape}.")
        except Mismatch as error:
            raise self._fault(index, error) from None
        return float(array.item())

    def _extras(self, infos: Mapping[tuple[int, int], Mapping[str, Any]]) -> dict[str, Array]:
        """The `info_keys` as float32, from the info of each (env, agent) that acted."""
        extras: dict[str, Array] = {}
        for key in self._options.info_keys:
            for place, info in infos.items():
                try:
                    if key not in info:
                        raise self._missing_info(key, info)
                    value = numbers(info[key], f"info[{key!r}]")
                    self._check_extra_shape(key, value.shape)
                except Mismatch as error:
                    raise self._fault(place[0], error) from None
                if key not in extras:
                    extras[key] = np.zeros((*self._returns.shape, *value.shape), np.float32)
                extras[key][place] = value
        return extras


def with_rows(obs: Obs, indices: Any, rows: Obs) -> Obs:
    """A copy of `obs` in which these envs have other observations."""
    changed = obs.map(np.ndarray.copy)
    for part in ("local", "state", "mask", "vector"):
        if getattr(changed, part) is not None:
            getattr(changed, part)[indices] = getattr(rows, part)
    return changed

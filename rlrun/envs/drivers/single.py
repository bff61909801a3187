"""The driver of Gymnasium envs. Its `advance` is the hot path of most runs."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from math import hypot
from operator import call
from typing import Any

import numpy as np

from rlrun.core.batch import Array, Obs
from rlrun.core.interfaces import Outcome
from rlrun.core.records import Step
from rlrun.envs.drivers.driver import ALL, SeparateEnvs, Start, Stepped, View
from rlrun.envs.drivers.results import (
    FLAG_TYPES,
    INFO_TYPES,
    NUMBER_TYPES,
    WrongAPI,
    check_step,
    reward_of,
)
from rlrun.envs.per_agent import has_entries
from rlrun.envs.pools.interface import PoolOptions
from rlrun.envs.pools.reader import EnvFault, Reader
from rlrun.envs.scores.episodes import Episodes
from rlrun.envs.spaces.codec import find_mask
from rlrun.envs.spaces.trees import Mismatch

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# What each env returned; its observation, reward and info; and whether each that ended terminated.
Advanced = tuple[list[Any], Sequence[Any], list[float], Sequence[Any], dict[int, bool]]


class GymnasiumDriver(SeparateEnvs):
    def __init__(self, envs: list[Any], ids: Sequence[int], options: PoolOptions) -> None:
        super().__init__(envs, ids, options)
        self._step_methods = [env.step for env in envs]
        self._observations: list[Any] = [None] * len(envs)  # the latest, as the envs gave them
        self._infos: list[Any] = [None] * len(envs)
        self._starting: set[int] = set()  # the envs that have been reset since their last step
        self._usual_types: list[type] | None = None  # of a step that needed no closer look

    def attach(self, reader: Reader, episodes: Episodes) -> None:
        super().attach(reader, episodes)
        self.decode = reader.codec.action_layouts[0].decode_many
        self._return_cells: Any = episodes.returns[:, 0].data  # quicker to index than an array

    def spaces(self, env: Any) -> tuple[list[Any], list[Any]]:
        return [env.observation_space], [env.action_space]

    def first_start(self) -> Start:
        masked = any(mask is not None for mask in map(find_mask, self._observations, self._infos))
        return Start(self._observations[0], self._infos[0], masked)

    def step(self, columns: slice, action: Array, record: bool) -> Stepped:
        reader, indices, actions = self.reader, self._indices[columns], self.decode(action)
        before = deepcopy((self._observations[columns], actions)) if record else None
        results, observations, rewards, infos, ended = self.advance(columns, actions)
        reward = np.array(rewards, np.float32)[:, None]
        terminated = truncated = reader.nobody
        if ended:
            terminated, truncated = terminated.copy(), truncated.copy()
            for index, is_terminated in ended.items():
                (terminated if is_terminated else truncated)[index] = True
        next_obs = reader.quickly(observations, infos)
        if next_obs is None:
            next_obs = reader.one_by_one(indices, observations, infos, ended, ())

        outcome = Outcome(next_obs, reward, terminated, truncated, {}, [], [])
        if self._options.info_keys:
            places = [(index, 0) for index in indices]
            outcome.extras = reader.extras(dict(zip(places, infos, strict=True)))
        if before:
            for index, obs, sent, result in zip(indices, *before, results, strict=True):
                after, gain, done, cut, info = deepcopy(result)
                step = Step(
                    self._ids[index], obs, sent, gain, after, done, cut, info, index in ended
                )
                outcome.steps.append(step)
        return outcome, list(ended)

    def advance(self, columns: slice, actions: Sequence[Any]) -> Advanced:
        """Steps the envs, checks all but their observations, and adds to their returns."""
        indices, methods = self._indices, self._step_methods
        if columns is not ALL:
            indices, methods = indices[columns], methods[columns]
        results = list(map(call, methods, actions))
        try:
            observations, rewards, terminations, truncations, infos = zip(*results)  # noqa: B905
            types = list(map(type, rewards + terminations + truncations + infos))
        except (TypeError, ValueError):
            types = []
        if types != self._usual_types:
            rewards = self._checked_rewards(indices, results, types)
        self._observations[columns], self._infos[columns] = observations, infos
        if self._starting:
            self._starting.difference_update(indices)

        ended = {}
        if any(terminations) or any(truncations):
            flags = zip(indices, terminations, truncations, strict=True)
            ended = {index: bool(done) for index, done, cut in flags if done or cut}
        exact = list(map(float, rewards))
        if not hypot(*exact) < LARGEST_FLOAT32:  # so written that NaN takes the branch
            self.reader.one_by_one(indices, observations, infos, ended, ())  # the likelier cause
            self.reader.check_finite(np.array(exact, np.float32)[:, None], "reward", indices)
        returns = self._return_cells
        for index, gain in enumerate(exact, indices.start):
            returns[index] += gain
        return results, observations, exact, infos, ended

    def last_infos(self, index: int) -> tuple[Mapping[int, Any], Any]:
        return {0: self._infos[index]}, None

    def view(self, next_obs: Obs | None = None) -> View:
        reader = self.reader
        if next_obs is not None and not self._starting:
            return next_obs, reader.everyone, reader.nobody
        starting = sorted(self._starting)
        first = reader.nobody.copy()
        for index in starting:
            first[index] = True
        indices = self._indices if next_obs is None else starting
        observations = [self._observations[index] for index in indices]
        infos = [self._infos[index] for index in indices]
        fresh = reader.quickly(observations, infos)
        if fresh is None:
            fresh = reader.one_by_one(indices, observations, infos, (), starting)
        obs = fresh if next_obs is None else next_obs.with_rows(starting, fresh)
        return obs, reader.everyone, first

    def plain_view(self, seen: Array, ended: Collection[int]) -> Array:
        """The observations of `view`, from the last step's as `Reader.plainly` gave them."""
        fresh = self.reader.plainly(self._observations, self._infos, ())
        if len(ended) == len(seen):
            return fresh
        seen = seen.copy()
        for index in ended:
            seen[index] = fresh[index]
        return seen

    def current(self, index: int) -> Any:
        return self._observations[index]

    def _begin(self, index: int, observations: Any, info: Any) -> None:
        self._observations[index], self._infos[index] = observations, info
        self._starting.add(index)

    def _play_at_random(self, env: Any) -> bool:
        return any(env.step(env.action_space.sample())[2:4])

    def _checked_rewards(
        self, indices: Sequence[int], results: Sequence[Any], types: list[type]
    ) -> Any:
        """`types` are those of the rewards, the flags and the infos, in that order."""
        count = len(indices)
        if (
            types
            and NUMBER_TYPES.issuperset(types[:count])
            and FLAG_TYPES.issuperset(types[count:-count])
            and INFO_TYPES.issuperset(types[-count:])
        ):
            self._usual_types = types
            return [result[1] for result in results]
        for index, result in zip(indices, results, strict=True):
            try:
                check_step(result)
            except Mismatch as error:
                if has_entries(self._envs[index]):
                    remedy = "If the env holds one entry for each agent, set env.per_agent=true."
                    raise EnvFault(index, WrongAPI(f"{error} {remedy}")) from None
                raise EnvFault(index, error) from None
        return [reward_of(result[1]) for result in results]

"""A pool around one natively vectorised env, under any of Gymnasium's autoreset modes."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate

from rlrun.core.batch import Array, Obs
from rlrun.core.errors import RunError
from rlrun.core.interfaces import Outcome
from rlrun.core.records import Step
from rlrun.envs.calling import parameters
from rlrun.envs.codec import LATE_MASK, LOST_MASK, NO_ACTION, find_mask
from rlrun.envs.looped_pool import with_rows
from rlrun.envs.pool import EnvPool, PoolOptions
from rlrun.envs.spaces import Mismatch, numbers
from rlrun.envs.state import MASK_KEY, joined_state
from rlrun.envs.vector_info import before_reset, given_by, info_of


def env_count(env: Any) -> int:
    return int(getattr(env, "num_envs", None) or len(env))


class VectorPool(EnvPool):
    """The env is seeded once, so a resumed run replays every action since then."""

    def __init__(self, envs: list[Any], ids: Sequence[int], options: PoolOptions) -> None:
        super().__init__(envs, ids, options)
        env = self._env = envs[0]
        self._indices = range(len(ids))
        metadata = getattr(env, "metadata", None) or {}
        self._mode = AutoresetMode(metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        inner = getattr(env, "unwrapped", env)
        if self._mode is AutoresetMode.SAME_STEP and isinstance(inner, SyncVectorEnv):
            for each in inner.envs:
                each.step = partial(_step_with_final_copy, each.step)  # type: ignore[method-assign]
        # EnvPool calls the spaces of one env what Gymnasium calls those of the batch.
        prefix = "single_" if hasattr(env, "single_action_space") else ""
        self._space = getattr(env, f"{prefix}observation_space")
        action_space = getattr(env, f"{prefix}action_space")
        batch, info = self._reset(self._draw_seed(0))
        masked = find_mask(batch, info) is not None
        self._describe([self._space], [action_space], None, [info_of(info, 0)], masked)
        self._all, self._none = self._everyone[:, 0], self._nobody[:, 0]
        self._begin(batch, info)
        self._running = True

    def _reset(self, seed: int) -> tuple[Any, Any]:
        self._clock = self._started[:] = 0
        if hasattr(self._env, "recv") and "seed" not in parameters(self._env.reset):
            batch, info = self._env.reset()
            return batch, info
        return self._reset_env(0, seed)

    def _first_env_state(self) -> Any:
        states = super()._first_env_state()
        if states is not None and self._mode is AutoresetMode.SAME_STEP:
            if self._options.state_source == "auto":
                return None
            raise Mismatch(
                "With same-step autoreset, env.state() cannot give an episode's final state. "
                "Put the state in info or in the observation."
            )
        return None if states is None else states[0]

    def _begin(self, batch: Any, info: Any) -> None:
        self.obs = self._observe(batch, info, self._all, self._none)
        self.alive = self.first = self._everyone
        self._batch = batch

    def _restart(self) -> None:
        self._begin(*self._reset(self._draw_seed(0)))

    def _logged_actions(self) -> list[Array | None]:
        return [self._actions_since(0, slice(None))]

    def _replay(self, actions: list[Array]) -> bool:
        self._begin(*self._reset(self._seeds[0]))
        for action in actions[0]:
            self.step(action)
        return True

    def _first_frame(self) -> Any:
        frames = self._env.render()
        return None if frames is None else frames[0]

    def step(self, action: Array) -> Outcome:
        rows, layout = self._log_action(action)[:, 0], self.codec.action_layouts[0]
        before = self._split(self._batch) if self.record_steps else None
        acted, resting = self.alive, self.alive is not self._everyone
        batch, rewards, terminations, truncations, info = self._env.step(layout.decode_batch(rows))

        exact = np.array(rewards, np.float64).reshape(acted.shape)
        terminated = np.array(terminations, bool).reshape(acted.shape)
        ended = terminated | np.asarray(truncations, bool).reshape(acted.shape)
        if resting:  # next-step mode: these envs were only reset
            exact[~acted] = 0
            terminated &= acted
            ended &= acted
            self._started[~acted[:, 0]] = self._clock
        reward = exact.astype(np.float32)
        self._check_finite(reward, "reward", self._indices)
        self._returns += exact
        over = ended[:, 0]
        finished = over.nonzero()[0].tolist()

        step_info, finals = info, None
        if finished and self._mode is AutoresetMode.SAME_STEP:
            next_obs = self.obs = self._observe(batch, info, self._all, self._none)
            if "final_info" in info:  # a native env without it reports on the step that ended
                step_info = before_reset(info, info["final_info"], over)
            finals = self._final_observations(info, finished)
            next_obs = with_rows(next_obs, finished, self._observe_finals(finals, info))
        else:
            next_obs = self.obs = self._observe(batch, info, self._all, over)
        extras = {key: self._extra(key, step_info, acted) for key in self._options.info_keys}
        outcome = Outcome(next_obs, reward, terminated, ended ^ terminated, extras, [], [])
        if before:
            after = {**dict(enumerate(self._split(batch))), **deepcopy(finals or {})}
            for index in np.flatnonzero(acted).tolist():
                asked = self.ids[index], before[index], layout.decode(rows[index])
                flags = bool(terminated[index, 0]), bool(np.ravel(truncations)[index])
                told = deepcopy(info_of(step_info, index))
                gain = float(exact[index, 0])
                step = Step(*asked, gain, after[index], *flags, told, index in finished)
                outcome.steps.append(step)
        for index in finished:
            infos = [info_of(step_info, index)] if self._options.log_info else []
            outcome.episodes.append(self._end_episode(index, (0,), infos))

        self._batch, self.alive, self.first = batch, self._everyone, ended
        if self._mode is AutoresetMode.NEXT_STEP:
            self.first = ~acted
            if finished:
                self.alive = ~ended
                self.obs = with_rows(next_obs, finished, Obs(0, 0, True, 0))
        elif finished and self._mode is AutoresetMode.DISABLED:
            self._batch, info = self._env.reset(options={"reset_mask": over.copy()})
            fresh = self._observe(self._batch, info, over, self._none)
            self.obs = with_rows(next_obs, finished, fresh[finished])
        return outcome

    def _observe(self, batch: Any, info: Mapping[str, Any], wanted: Array, final: Array) -> Obs:
        """The whole batch as arrays, of which only the `wanted` envs need a mask and a state."""
        try:
            local, vector = self.codec.observation_layouts[0].encode_batch(batch, len(self.ids))
            obs = Obs(local, None, None, vector)
            masks = find_mask(batch, info)
            if self.spec.masked:
                obs.mask = self._masks(masks, given_by(info, MASK_KEY), wanted & ~final)
            elif masks is not None and self.spec.action.choices:
                raise Mismatch(LATE_MASK)
            if self.codec.state is not None:
                obs.state = self._states(obs, batch, info, wanted)
        except _EnvFault as fault:
            raise self._fault(fault.index, fault.error) from None
        except Mismatch as error:
            raise self._fault(0, error) from None
        return self._check_obs(obs, self._indices)

    def _masks(self, masks: Any, given: Array, acting: Array) -> Array:
        layout = self.codec.action_layouts[0]
        _blame(acting & ~(given & (masks is not None)), Mismatch(LOST_MASK))
        legal = layout.encode_masks(masks, len(acting))
        stuck = ~layout.can_act(legal)
        _blame(acting & stuck, RunError(NO_ACTION))
        legal[stuck | ~given] = True
        return legal[:, None]

    def _states(self, obs: Obs, batch: Any, info: Mapping[str, Any], wanted: Array) -> Array:
        state, count = self.codec.state, len(wanted)
        assert state is not None
        if state.source == "joined":
            return joined_state(self.spec.obs, obs.local, obs.vector)
        values = self._state_method(0)() if state.source == "env" else state.find([batch], [info])
        given = given_by(info, state.key) if state.source == "info" else np.True_
        _blame(wanted & ~(given & (values is not None)), state.missing())
        if state.layout is not None:
            return state.layout.encode_batch(values, count)[0][:, 0].astype(np.float32)
        if isinstance(values, Mapping) or np.asarray(values).dtype == object:
            # Gymnasium leaves lists and dicts unbatched.
            states = np.zeros((count, state.size), np.float32)
            for index in np.flatnonzero(wanted).tolist():
                states[index] = state.encode(info_of({"value": values}, index)["value"])
            return states
        values = numbers(values, f"global state, {state},")
        state.check_shape(values.shape[1:])
        return values.astype(np.float32).reshape(count, -1)

    def _final_observations(self, info: Mapping[str, Any], finished: list[int]) -> dict[int, Any]:
        finals = info.get("final_obs")
        if finals is None:
            message = "With same-step autoreset, the env must give info['final_obs']."
            raise self._fault(finished[0], Mismatch(message))
        if not isinstance(finals, np.ndarray | list):
            finals = self._split(finals)
        return {index: finals[index] for index in finished}

    def _observe_finals(self, finals: Mapping[int, Any], info: Mapping[str, Any]) -> Obs:
        rows, info = [], info.get("final_info", {})
        for index, final in finals.items():
            try:
                rows.append(self.codec.pack({0: final}, info_of(info, index), None, ())[0])
                if self.codec.state is not None and rows[-1].state is None:
                    raise self.codec.state.missing()
            except Mismatch as error:
                raise self._fault(index, error) from None
        return self._check_obs(Obs.stack(rows), list(finals))

    def _extra(self, key: str, info: Mapping[str, Any], acted: Array) -> Array:
        lacking = acted[:, 0] & ~(given_by(info, key) & (key in info))
        index = int(lacking.argmax())
        try:
            if lacking[index]:
                raise self._missing_info(key, info_of(info, index))
            if key not in info:  # every env was only reset, so an earlier step gave the shape
                return np.zeros((*acted.shape, *self._extra_shapes[key]), np.float32)
            values = numbers(info[key], f"info[{key!r}]").astype(np.float32)
            self._check_extra_shape(key, values.shape[1:])
        except Mismatch as error:
            raise self._fault(index, error) from None
        values[~acted[:, 0]] = 0
        return values[:, None]

    def _split(self, batch: Any) -> list[Any]:
        return deepcopy(list(iterate(batch_space(self._space, len(self.ids)), batch)))


def _step_with_final_copy(step: Any, action: Any) -> Any:
    """Gymnasium keeps `final_obs` uncopied, so the reset of an env may write over it."""
    result = step(action)
    return deepcopy(result) if result[2] or result[3] else result


class _EnvFault(Exception):
    def __init__(self, index: int, error: Exception) -> None:
        self.index, self.error = index, error


def _blame(guilty: Array, error: Exception) -> None:
    if np.count_nonzero(guilty):
        raise _EnvFault(int(guilty.argmax()), error)

"""What every pool of envs shares: seeds, returns, checks, and rebuilding episodes on resume."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space

from rlrun.core.batch import Array, Obs
from rlrun.core.errors import RunError
from rlrun.core.interfaces import Outcome
from rlrun.core.records import Episode, State
from rlrun.core.seeding import stream
from rlrun.envs.codec import Codec
from rlrun.envs.layers import layers, reward_threshold, time_limit
from rlrun.envs.observations import visible_space
from rlrun.envs.spaces import Mismatch, all_finite
from rlrun.envs.state import MASK_KEY, choose_state, hides_state

# Actions are kept to rebuild episodes from. An episode that outlasts these limits starts afresh.
ACTION_LOG_STEPS = 200_000
ACTION_LOG_BYTES = 32 * 2**20

OBS_NAMES = {"local": "observation", "vector": "observation", "state": "global state"}
log = logging.getLogger("rlrun")


@dataclass(frozen=True)
class PoolOptions:
    seed: int
    purpose: str
    with_state: bool
    state_source: str
    state_key: str
    info_keys: Sequence[str]
    log_info: Sequence[str]


class EnvPool(ABC):
    """B envs of N agents that reset themselves; implements `rlrun.core.interfaces.Envs`."""

    obs: Obs
    alive: Array
    first: Array

    def __init__(self, envs: list[Any], ids: Sequence[int], options: PoolOptions) -> None:
        self.ids = [int(number) for number in ids]
        self.record_steps = False
        self.time_limit = time_limit(envs[0])
        self.reward_threshold = reward_threshold(envs[0])
        self.fps = float((getattr(envs[0], "metadata", None) or {}).get("render_fps") or 30)
        self._envs = envs
        self._options = options
        self._streams = [stream(options.seed, options.purpose, number) for number in self.ids]
        self._seeds = [0] * len(envs)  # of each env's last reset
        self._clock = 0  # calls of `step`
        self._started = np.zeros(len(ids), np.int64)  # the clock at the start of each episode
        self._running = False
        self._extra_shapes: dict[str, tuple[int, ...]] = {}
        self._warned: set[str] = set()

    @abstractmethod
    def step(self, action: Array) -> Outcome: ...

    @abstractmethod
    def _restart(self) -> None:
        """Starts a fresh episode in every env."""

    @abstractmethod
    def _replay(self, actions: list[Array]) -> bool:
        """Resets each env with its saved seed and repeats its actions. False if one ends."""

    @abstractmethod
    def _logged_actions(self) -> list[Array | None]:
        """Each env's actions since its seeded reset; None if the log no longer has them all."""

    def _describe(
        self,
        observation_spaces: Sequence[Space[Any]],
        action_spaces: Sequence[Space[Any]],
        agents: Sequence[Any] | None,
        infos: Sequence[Any],
        masked: bool,
    ) -> None:
        """Builds the codec from the spaces and from what the first reset gave."""
        source, key = self._options.state_source, self._options.state_key
        state = None
        if self._options.with_state:
            env_state = self._first_env_state() if source in ("auto", "env") else None
            state = choose_state(source, key, observation_spaces, infos, env_state)
        visible = []
        text: list[str] = []
        for space in observation_spaces:
            hidden = [MASK_KEY, key] if hides_state(space, source, key) else [MASK_KEY]
            visible.append(visible_space(space, hidden, text))
        masked |= any(isinstance(s, Dict) and MASK_KEY in s.spaces for s in observation_spaces)
        self.codec = Codec(visible, action_spaces, agents=agents, masked=masked, state=state)
        self.spec = self.codec.spec
        self.state_source = None if state is None else str(state)
        if self._options.purpose == "train" and 0 in self.ids:  # once in a run, not once a pool
            for name in dict.fromkeys(text):
                log.warning("%s is text, and is left out of what the agent sees.", name)
            if masked and not self.spec.masked:
                log.warning("The env's action mask is not used: its actions are all continuous.")

        shape = (len(self.ids), len(self.spec.agents))
        self._returns = np.zeros(shape)
        # Handed out again and again, so nobody may write to them.
        self._everyone, self._nobody = np.ones(shape, bool), np.zeros(shape, bool)
        row = np.empty((*shape, self.spec.action.size), self.codec.action_layouts[0].dtype)
        rows = max(1, min(ACTION_LOG_STEPS, ACTION_LOG_BYTES // row.nbytes))
        self._action_log = np.empty((rows, *row.shape), row.dtype)

    def _state_method(self, index: int) -> Any:
        """The env's `state` method, outermost wrapper first. CartPole's `state` is no method."""
        for layer in layers(self._envs[index]):
            if callable(method := getattr(layer, "state", None)):
                return method
        return None

    def _first_env_state(self) -> Any:
        method = self._state_method(0)
        try:
            return method and method()
        except NotImplementedError:
            return None

    def _draw_seed(self, index: int) -> int:
        self._seeds[index] = int(self._streams[index].integers(2**31 - 1))
        return self._seeds[index]

    def _reset_env(self, index: int, seed: int) -> tuple[Any, Any]:
        result = self._envs[index].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise self._fault(index, Mismatch("reset() must return (observation, info dict)."))
        return result[0], result[1]

    def _log_action(self, action: Array) -> Array:
        """Starts a step. Returns the action as logged, which is what a replay will send."""
        logged = self._action_log[self._clock % len(self._action_log)]
        logged[...] = action
        self._clock += 1
        return logged

    def _actions_since(self, clock: int, column: int | slice) -> Array | None:
        if self._clock - clock > len(self._action_log):
            return None
        return self._action_log[np.arange(clock, self._clock) % len(self._action_log), column]

    def _fault(self, index: int, error: Exception) -> Exception:
        """The error with its place. A mismatch refuses the env at first, and fails a run later."""
        step = self._clock - self._started[index]
        kind = RunError if self._running else type(error)
        place = f"step {step} of its episode" if step else "at reset"
        return kind(f"Env {self.ids[index]}, {place}: {error}")

    def _check_finite(self, array: Array, name: str, indices: Sequence[int]) -> None:
        """Row i of the array came from env `indices[i]`."""
        if array is not None and array.dtype.kind == "f" and not all_finite(array):
            where = np.argwhere(~np.isfinite(array))[0]
            who = "" if name == OBS_NAMES["state"] else self.codec.who(where[1])
            message = f"{who}The {name} holds NaN or infinity ({array[tuple(where)]})."
            raise self._fault(indices[where[0]], RunError(message))

    def _check_obs(self, obs: Obs, indices: Sequence[int]) -> Obs:
        for part, name in OBS_NAMES.items():
            self._check_finite(getattr(obs, part), name, indices)
        return obs

    def _missing_info(self, key: str, info: Mapping[str, Any]) -> Mismatch:
        return Mismatch(
            f"The step's info has no {key!r}; its keys are {list(info)}. The env must give it at "
            "every step, since env.info_keys or replay.info_key names it."
        )

    def _check_extra_shape(self, key: str, shape: tuple[int, ...]) -> None:
        if shape != (known := self._extra_shapes.setdefault(key, shape)):
            raise Mismatch(f"info[{key!r}] changed its shape from {known} to {shape}.")

    def _end_episode(
        self, index: int, agents: Sequence[int], infos: Sequence[Mapping[str, Any]]
    ) -> Episode:
        """Closes the books on an episode in which these agents took part."""
        totals = self._returns[index].tolist()
        returns = {self.spec.agents[position]: totals[position] for position in agents}
        episode = Episode(self.ids[index], self._clock - int(self._started[index]), returns)
        for key in self._options.log_info:
            values = [float(np.ravel(i[key])[0]) for i in infos if _is_number(i.get(key))]
            if values:
                episode.info[key] = sum(values) / len(values)
            elif key not in self._warned:
                self._warned.add(key)
                log.warning("env.log_info: an episode ended with no number in info[%r].", key)
        self._returns[index] = 0
        self._started[index] = self._clock
        return episode

    def _snapshot(self) -> dict[str, Array]:
        """What a replay must arrive at."""
        parts = {part: getattr(self.obs, part) for part in (*OBS_NAMES, "mask")}
        parts.update(alive=self.alive, first=self.first, returns=self._returns)
        return {name: array.copy() for name, array in parts.items() if array is not None}

    def state_dict(self) -> State:
        return {
            "ids": list(self.ids),
            "streams": [generator.bit_generator.state for generator in self._streams],
            "seeds": list(self._seeds),
            "actions": self._logged_actions(),
            "now": self._snapshot(),
        }

    def load_state_dict(self, state: State) -> bool:
        saved = dict(zip(state["ids"], state["streams"], strict=True))
        for number, generator in zip(self.ids, self._streams, strict=True):
            if number in saved:
                generator.bit_generator.state = saved[number]
        actions = state["actions"]
        if list(state["ids"]) == self.ids and all(
            rows is not None and len(rows) <= len(self._action_log) for rows in actions
        ):
            self._seeds = list(state["seeds"])
            self._returns[:] = 0
            try:
                replayed = self._replay([np.asarray(rows) for rows in actions])
            except Exception:  # an env that has gone another way may reject the old actions
                log.debug("Replaying the episodes failed.", exc_info=True)
                replayed = False
            now = self._snapshot()
            if replayed and all(np.array_equal(now[name], state["now"].get(name)) for name in now):
                return True
        self._returns[:] = 0
        self._started[:] = self._clock
        self._restart()
        return False

    def render(self) -> Array:
        """The first env's current frame, as [height, width, 3] bytes."""
        frame = self._first_frame()
        if np.ndim(frame) != 3:
            raise self._fault(0, Mismatch("render() gave no image with render_mode='rgb_array'."))
        frame = np.array(frame)[..., :3]
        if frame.dtype.kind == "f" and frame.max() <= 1:
            frame = frame * 255
        return frame.astype(np.uint8)

    def _first_frame(self) -> Any:
        return self._envs[0].render()

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return bool(value.size == 1 and value.dtype.kind in "biuf")
    return isinstance(value, int | float)

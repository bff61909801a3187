"""The pool of envs in this process: seeds, masks, state, episodes and resuming, for any driver."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlrun.core.batch import Array
from rlrun.core.errors import RunError
from rlrun.core.interfaces import Outcome
from rlrun.core.records import Episode, State
from rlrun.core.seeding import stream
from rlrun.envs.drivers.driver import ALL, Driver
from rlrun.envs.drivers.single import GymnasiumDriver
from rlrun.envs.layers import attribute, emulator, layers, reward_threshold
from rlrun.envs.pools import reward_statistics
from rlrun.envs.pools.action_log import ActionLog
from rlrun.envs.pools.describing import copy_that_differs, describe
from rlrun.envs.pools.interface import EnvPool, PoolOptions
from rlrun.envs.pools.journal import Entry, EnvCommand, Journal
from rlrun.envs.pools.process_settings import ProcessSettingsGuard
from rlrun.envs.pools.reader import EnvFault, Reader
from rlrun.envs.scores.episodes import Ending, Episodes
from rlrun.envs.spaces.checks import LOOKS, ObservationWatch
from rlrun.envs.spaces.trees import Mismatch

ALE_SEED_EVERY = 5000  # seeding reloads the ROM, which takes as long as 300 steps
log = logging.getLogger("rlrun")


class LocalPool(EnvPool):
    """Envs are reset with recorded seeds, so an episode can be rebuilt from its actions."""

    def __init__(
        self,
        envs: list[Any],
        driver: Callable[[list[Any], Sequence[int], PoolOptions], Driver],
        ids: Sequence[int],
        options: PoolOptions,
        guard: ProcessSettingsGuard,
        step_info: Any = None,
    ) -> None:
        """`step_info` is that of a trial step, where the first reset showed no global state."""
        self.envs, self.options, self.guard = envs, options, guard  # a vector env is one
        self.ids, self.record_steps = [int(number) for number in ids], False
        self.driver = driver(envs, self.ids, options)
        self.time_limit = self.driver.facts.time_limit
        self.reward_threshold = reward_threshold(envs[0])
        self.fps = float((getattr(envs[0], "metadata", None) or {}).get("render_fps") or 30)

        self._streams = [stream(options.seed, options.purpose, number) for number in self.ids]
        self._seed_every = options.seed_every or 0
        if options.seed_every is None and emulator(envs[0]):
            self._seed_every = ALE_SEED_EVERY
        self.clock = 0  # calls of `step`
        self._journal = Journal()
        self._endings: dict[int, Ending] = {}  # of the episodes that await their verdict
        self._running = False
        self._speaks = options.purpose == "train" and 0 in self.ids  # one pool of a run warns
        self._looks_left = LOOKS if self._speaks else 0
        # Gymnasium's own envs leave the process alone, and are quick enough for a guard to show.
        modules = {type(layer).__module__.partition(".")[0] for layer in layers(envs[0])}
        self.is_tame = modules == {"gymnasium"} and self.driver.seeds_each_episode

        with self._blaming():
            self._start_afresh()
            self._describe(step_info)
            self.obs, self.alive, self.first = self.driver.view()
        self._running = True

    def step(self, action: Array) -> Outcome:
        if self._looks_left:
            self._look()
        if self.is_tame:
            return self._step(ALL, action)
        with self.guard:
            return self._step(ALL, action)

    def _step(self, columns: slice, action: Array) -> Outcome:
        """Steps all envs, or in a replay one group, and resets those whose episode ended."""
        action = self.actions.record(self.clock, columns, action)
        self.clock += 1
        try:
            outcome, ended = self.driver.step(columns, action, self.record_steps)
            if ended or self._endings:
                outcome.episodes += self.next_episodes(ended)
            if columns is ALL:
                self.obs, self.alive, self.first = self.driver.view(outcome.next_obs)
        except EnvFault as fault:
            raise self.placed(fault) from None
        return outcome

    def is_plain(self) -> bool:
        """Whether a `PlainSegment` may take the next steps."""
        is_watched = self._looks_left or self.record_steps
        return (
            type(self.driver) is GymnasiumDriver and self.driver.reader.is_plain and not is_watched
        )

    def next_episodes(self, ended: Sequence[int]) -> Iterator[Episode]:
        """Gives the task's episodes that are over: a wrapper may end one that the task plays on."""
        driver, clock, seeds = self.driver, self.clock, {}
        for index in ended:
            self._endings[index] = self._episodes.ending(index, clock, *driver.last_infos(index))
            if driver.seeds_each_episode and clock - self._seeded_at[index] >= self._seed_every:
                seeds[index] = self._draw_seed(index)
        for index in driver.restart(ended, seeds):
            verdict = driver.verdict(index)
            if index in seeds and verdict.over:
                self._seeds[index], self._seeded_at[index] = seeds[index], clock
            yield from self._episodes.settle(index, clock, self._endings.pop(index), verdict)

    def _start_afresh(self) -> None:
        groups = range(len(self.driver.groups))
        self._seeds = [self._draw_seed(group) for group in groups]  # of each one's last seeding
        self._seeded_at = [self.clock for _ in groups]
        for group in groups:
            self.driver.start(group, self._seeds[group])

    def _draw_seed(self, group: int) -> int:
        return int(self._streams[group].integers(2**31 - 1))

    def _describe(self, step_info: Any) -> None:
        driver, options = self.driver, self.options
        self.codec, self.notices, self.objections = describe(
            driver, self.envs[0], options, step_info
        )
        self.spec, state = self.codec.spec, self.codec.state
        self.takes_turns, self.gives_masks = driver.takes_turns, driver.gives_masks
        late = "" if self.spec.state_at_reset else ", unknown at reset"
        self.state_source = None if state is None else f"{state}{late}"
        for index, message in copy_that_differs(driver, self.envs, self.spec):
            raise EnvFault(index, Mismatch(message))
        reader = Reader(self.codec, self.envs, len(self.ids), options.info_keys)
        self._episodes = Episodes(self.ids, self.codec.agents, options, driver.facts.trusts_info)
        driver.attach(reader, self._episodes)
        self._watches = [ObservationWatch(layout) for layout in self.codec.observation_layouts]
        shape = (*reader.everyone.shape, self.spec.action.size)
        self.actions = ActionLog(shape, self.codec.action_layouts[0].dtype)

    def _look(self) -> None:
        column = self._looks_left % len(self.ids)
        for position, seen in self.codec.by_position(self.current(column), others=True).items():
            if self.alive[column, position]:
                self._watches[position].look(seen)
        self._looks_left -= 1
        if not self._looks_left:
            for message in dict.fromkeys(m for watch in self._watches for m in watch.warnings()):
                log.warning(f"{self.options.subject}: {message}")

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except EnvFault as fault:
            raise self.placed(fault) from None

    def placed(self, fault: EnvFault) -> Exception:
        """The error with its place. A mismatch refuses the env at first, and fails a run later."""
        step, kind = self._running and self.lengths()[fault.index], type(fault.error)
        kind = RunError if self._running and kind is Mismatch else kind
        place = f"step {step} of its episode" if step else "at reset"
        return kind(f"Env {self.ids[fault.index]}, {place}: {fault.error} ({self.options.subject})")

    def current(self, column: int) -> Any:
        return self.driver.current(column)

    def shown(self, column: int) -> dict[int, tuple[Any, Any]]:
        seen = self.codec.by_position(self.current(column), others=True)
        infos = self.driver.last_infos(column)[0]
        return {p: (seen[p], infos[p]) for p in np.flatnonzero(self.alive[column]).tolist()}

    def lengths(self) -> Array:
        return self.clock - self._episodes.started

    def episode_so_far(self, column: int) -> Episode:
        ending = self._episodes.ending(column, self.clock, *self.driver.last_infos(column))
        ending.stated = {}  # a reused info may still hold the last episode's score
        return self._episodes.report(column, ending, self.driver.so_far(column))

    def attribute(self, name: str) -> Any:
        return attribute(self.envs[0], name)

    def call(self, name: str, *arguments: Any) -> list[Any]:
        return self._give(EnvCommand("call", name, arguments))

    def set(self, name: str, value: Any) -> None:
        self._give(EnvCommand("set", name, [value]))

    def _give(self, command: EnvCommand) -> list[Any]:
        with self.guard:
            results = [result for env in self.envs for result in command.apply_to_env(env)]
        self._journal.add(command, self.clock, min(self._seeded_at))
        return results

    def render(self) -> Array:
        with self.guard:
            frame = self.driver.frame()
        if np.ndim(frame) != 3:
            message = "render() gave no image with render_mode='rgb_array'."
            raise self.placed(EnvFault(0, Mismatch(message)))
        frame = np.array(frame)[..., :3]
        if frame.dtype.kind == "f" and frame.max() <= 1:
            frame = frame * 255
        return frame.astype(np.uint8)

    def close(self) -> None:
        with self.guard:
            while self.envs:
                self.envs.pop().close()

    def state_dict(self) -> State:
        groups = zip(self._seeded_at, self.driver.groups, strict=True)
        actions = [self.actions.between(at, self.clock, columns) for at, columns in groups]
        if self.driver.seeds_each_episode:  # stored without the axis of a group of one
            actions = [None if rows is None else rows[:, 0] for rows in actions]
        return {
            "ids": list(self.ids),
            "streams": [generator.bit_generator.state for generator in self._streams],
            "seeds": list(self._seeds),
            "actions": actions,
            "now": self._snapshot(),
            "statistics": list(map(reward_statistics.saved, self.envs)),
            **self._journal.state_dict(self.clock),
        }

    def load_state_dict(self, state: State) -> bool:
        lengths = [len(rows) for rows in state["actions"] if rows is not None]
        self.clock = clock = max([self.clock, *lengths])
        owed = self._journal.load(state, clock)[::-1]
        with self.guard, self._blaming():
            came_back = self._comes_back(state, owed)
            self.clock, self._endings = clock, self._endings if came_back else {}
            self._repeat(owed, clock)
            saved = dict(zip(state["ids"], state["streams"], strict=True))
            for number, generator in zip(self.ids, self._streams, strict=True):
                generator.bit_generator.state = saved.get(number, generator.bit_generator.state)
            for env, statistics in zip(self.envs, state.get("statistics", ()), strict=False):
                reward_statistics.restore(env, statistics)
            if not came_back:
                self._episodes.restart(ALL, clock)
                self._start_afresh()
                self.obs, self.alive, self.first = self.driver.view()
        return came_back

    def _snapshot(self) -> dict[str, Array]:
        """What a replay must arrive at."""
        parts = {part: getattr(self.obs, part) for part in ("local", "vector", "state", "mask")}
        parts.update(alive=self.alive, first=self.first, returns=self._episodes.returns)
        return {name: array.copy() for name, array in parts.items() if array is not None}

    def _comes_back(self, state: State, owed: list[Entry]) -> bool:
        actions = state["actions"]
        fits = all(rows is not None and len(rows) <= len(self.actions) for rows in actions)
        if list(state["ids"]) != self.ids or not fits:
            return False
        self._seeds = list(state["seeds"])
        self._seeded_at = [self.clock - len(rows) for rows in actions]
        seeded_at = self._seeded_at.copy()
        try:
            self._replay(actions, owed)
        except Exception:  # an env that has gone another way may reject the old actions
            log.debug("Replaying the episodes failed.", exc_info=True)
            return False
        if any(state.get("statistics", ())):  # the replay's rewards were scaled by other ones
            self._episodes.returns[:] = state["now"]["returns"]
        now = self._snapshot()
        is_same = all(np.array_equal(now[name], state["now"].get(name)) for name in now)
        return is_same and self._seeded_at == seeded_at

    def _replay(self, actions: Sequence[Array], owed: list[Entry]) -> None:
        """Resets each group with its saved seed, and repeats its actions and the commands."""
        groups = list(zip(self.driver.groups, self._seeded_at, actions, strict=True))
        end, self._endings = self.clock, {}
        for clock in range(min(self._seeded_at), end + 1):
            self._repeat(owed, clock - 1)
            for group, (columns, seeded_at, _) in enumerate(groups):
                if seeded_at == clock:
                    self._episodes.restart(columns, clock)
                    self.driver.start(group, self._seeds[group])
            if clock == end:
                break
            self._repeat(owed, clock)
            for columns, seeded_at, rows in groups:
                if seeded_at <= clock:
                    self.clock = clock
                    self._step(columns, rows[clock - seeded_at])
        self.obs, self.alive, self.first = self.driver.view()

    def _repeat(self, owed: list[Entry], until: int) -> None:
        """Gives the envs the commands up to this reading of the clock; `owed` is latest first."""
        while owed and owed[-1].clock <= until:
            command = owed.pop().command
            for env in self.envs:
                command.apply_to_env(env)

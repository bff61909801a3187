"""For writers that choose which steps to learn from, and may join several into one transition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlrun.core.batch import Array, Batch
from rlrun.core.records import State
from rlrun.experience.sequences import ONWARD, SPAN
from rlrun.experience.setup import ReplaySetup
from rlrun.experience.strategies import Replay

NOWHERE = -1  # in place of the number of a row that is not in the buffer


class SelectiveReplay(Replay):
    """Its writer shows each step to `see`, and gives the transitions that it wants to
    `write_chosen`.

    Without memory only those are stored. With it every step is, and a transition is written into
    the row that it starts at.
    """

    chooses_steps = True

    def __init__(self, setup: ReplaySetup, **buffer: Any) -> None:
        super().__init__(setup, **buffer)
        self._last_kept: dict[int, int] = {}  # by env: where the transition to follow starts

    def see(self, batch: Batch, envs: Sequence[int]) -> Array:
        """The `[T, B]` numbers by which `write_chosen` is told of these steps."""
        lead = batch.valid.shape[:2]
        if not self.sampler.has_context:
            return np.full(lead, NOWHERE)
        numbers = self.buffer.added + np.arange(lead[0] * lead[1]).reshape(lead)
        context = _with_spans(batch.replace(valid=np.zeros_like(batch.valid)))
        self.sampler.withhold(self.buffer.add(context, envs))
        return numbers

    def write_chosen(self, env: int, row: Batch, start: int, end: int) -> None:
        """Learns from one row, which has the observations of the steps `start` and `end`.

        An n-step return runs on into it from the last row kept of this env, unless that was `cut`.
        """
        if not self.sampler.has_context:
            self.write(row, [env])
        elif not self.buffer.holds(start):
            self.cut(env)
            self.write(row, None)
        else:
            own = {name: x[0, 0] for name, x in row.columns().items()}
            ending = {name: own[name] for name in own.keys() & {"next_obs.mask"}}
            names = {"valid", "action", "log_prob", "reward", "discount", "obs.mask"}
            changes = {name: own[name] for name in own if name in names or name[:7] == "extras."}
            self.buffer.amend(start, changes | {f"extras.{SPAN}": self._steps_between(start, end)})
            self.buffer.amend(end, ending)
            if self.buffer.holds(last := self._last_kept.get(env, NOWHERE)):
                self.buffer.amend(last, {f"extras.{ONWARD}": self._steps_between(last, start)})
            self._last_kept[env] = start
            self.sampler.offer(self.buffer.place(np.array([start])))

    def cut(self, env: int) -> None:
        if self.sampler.has_context:
            self._last_kept.pop(env, None)
        else:
            self.buffer.cut(env)

    def write(self, batch: Batch, envs: Sequence[int] | None) -> None:
        if self.sampler.has_context:
            batch = _with_spans(batch)
            batch.extras[ONWARD][:-1] = 1
        super().write(batch, envs)

    def state_dict(self) -> State:
        return {**super().state_dict(), "last_kept": dict(self._last_kept)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._last_kept = dict(state.get("last_kept", {}))

    def _steps_between(self, earlier: int, later: int) -> int:
        place, goal = self.buffer.place(earlier), self.buffer.place(later)
        for steps in range(later - earlier + 1):
            if place == goal:
                return steps
            place = self.buffer.successors(place)
        raise ValueError(f"Row {later} does not come after row {earlier} in one env.")


def _with_spans(batch: Batch) -> Batch:
    span, onward = np.zeros((2, *batch.valid.shape[:2]), np.int32)
    return batch.with_extras(**{SPAN: span, ONWARD: onward})


def joined(start: Batch, end: Batch) -> Batch:
    """One row from the observation and action of `start`, to how `end` turned out."""
    return end.replace(
        obs=start.obs,
        action=start.action,
        log_prob=start.log_prob,
        first=start.first,
        valid=start.valid,
        carry=start.carry,
    )

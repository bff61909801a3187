"""`replay=offline`: the buffer holds a dataset, and no training env is ever stepped."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from rlrun.core.batch import Batch
from rlrun.core.interfaces import Workers
from rlrun.core.keys import Count, at_most
from rlrun.core.needs import Keys, Need
from rlrun.core.records import Rollout
from rlrun.experience.setup import ReplaySetup
from rlrun.experience.strategies import Replay


class Offline(Replay):
    """A round counts as the steps that it would have taken, so `total_steps` keeps its meaning."""

    capacity: Annotated[Count, at_most(2 * 10**9)] | None  # type: ignore[assignment]

    @classmethod
    def provides(cls, keys: Keys) -> set[str]:
        return {*super().provides(keys), "dataset alone"}

    @classmethod
    def requires(cls, keys: Keys) -> Iterator[Need]:
        yield Need("run", "data", "learns from a dataset", "Name one with data=ID.")

    def __init__(self, setup: ReplaySetup, *, capacity: int | None, **buffer: Any) -> None:
        assert setup.data is not None
        size = capacity or setup.data.steps
        super().__init__(replace(setup, warmup_steps=0), capacity=size, **buffer)
        self._idle = setup.data.episode(0, setup.carry_size)[:1]
        self._idle.valid[:] = False

    def gather(self, workers: Workers, steps: int) -> Rollout:
        setup = self.setup
        count = min(setup.rollout_steps * setup.num_envs, setup.total_steps - steps)
        return Rollout(self._idle.map(np.copy), count, [0], [])

    def store(self, batch: Batch) -> None:
        pass

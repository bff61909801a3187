"""Replay strategies: how rollouts are gathered, and which batches are learned from."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import psutil

from rlrun.core.batch import Array, Batch
from rlrun.core.errors import Refusal
from rlrun.core.interfaces import Workers
from rlrun.core.records import Rollout, State, Update
from rlrun.core.schedule import Schedule
from rlrun.core.spec import EnvSpec
from rlrun.experience.buffer import Buffer
from rlrun.experience.priorities import Priorities


class OnPolicy:
    """Learns from each rollout once. The other strategies override what they need."""

    def collect(self, workers: Workers, steps: int) -> Rollout:
        return workers.collect(steps)

    def batches(self, fresh: Batch, steps: int) -> Iterator[Batch]:
        yield fresh

    def learned(self, batch: Batch, update: Update) -> None:
        """Hears what came of the batch that it last yielded."""

    def finish(self) -> None:
        """The last chance to tell the user that something went wrong."""

    def metrics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass

    def blocks(self) -> Iterator[State]:
        """The stored rows, which `state_dict` leaves out, in pieces small enough to copy."""
        return iter(())

    def load_blocks(self, blocks: Iterable[State] | None) -> None:
        """Follows `load_state_dict`. None means that the checkpoint does not hold the rows."""


@dataclass(frozen=True, kw_only=True)
class ReplaySetup:
    """What a replay strategy is given besides its own config."""

    spec: EnvSpec
    observation_bytes: int  # of one env step, all agents
    carry_size: int
    num_envs: int
    total_steps: int
    gamma: float
    batch_size: int
    updates: int
    warmup_steps: int
    rng: np.random.Generator


class Replay(OnPolicy):
    """Stores every step, and samples uniformly or by priority."""

    def __init__(
        self,
        setup: ReplaySetup,
        *,
        capacity: int,
        n_step: int,
        sequence: int,
        burn_in: int,
        priority: Mapping[str, float] | None,
    ) -> None:
        _require_memory(setup, capacity)
        self.setup, self.rng = setup, setup.rng
        images = bool(setup.spec.obs.images)
        self.buffer = Buffer(capacity, envs=setup.num_envs, n_step=n_step, images=images)
        self.sequence, self.burn_in = sequence, burn_in
        self.priorities = None if priority is None else Priorities(capacity, priority["alpha"])
        self.beta = Schedule(priority["beta"] if priority else 1.0, 1.0, setup.total_steps)
        self._places: Array = None  # of the batch last yielded

    def batches(self, fresh: Batch, steps: int) -> Iterator[Batch]:
        fresh.discount = np.full(fresh.reward.shape, self.setup.gamma, np.float32)
        self.store(fresh)
        if steps >= self.setup.warmup_steps and len(self.buffer):
            for _ in range(self.setup.updates):
                yield self._sample(steps)

    def store(self, batch: Batch) -> None:
        places = self.buffer.add(batch)
        if self.priorities is not None:
            self.priorities.add(places)

    def learned(self, batch: Batch, update: Update) -> None:
        if self.priorities is not None:
            errors = (np.abs(update.advantage) * batch.valid).sum((0, 2))
            self.priorities.update(self._places, errors / batch.valid.sum((0, 2)).clip(min=1))

    def metrics(self) -> dict[str, float]:
        return {"replay/stored": self.buffer.added}

    def state_dict(self) -> State:
        return {
            "buffer": self.buffer.state_dict(),
            "priorities": None if self.priorities is None else self.priorities.state_dict(),
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        self.buffer.load_state_dict(state["buffer"])
        self.rng.bit_generator.state = state["rng"]
        if self.priorities is not None:
            self.priorities.load_state_dict(state["priorities"])

    def _sample(self, steps: int) -> Batch:
        recurrent, weights = self.setup.carry_size > 0, None
        count = max(1, self.setup.batch_size // (self.sequence if recurrent else 1))
        if self.priorities is None:
            # `rng.integers` spends longer on its arguments than on a batch of draws.
            self._places = (self.rng.random(count) * len(self.buffer)).astype(np.int64)
        else:
            self._places, weights = self.priorities.sample(count, self.beta(steps), self.rng)
        if recurrent:
            batch = self.buffer.sequences(self._places, self.sequence, self.burn_in)
        else:
            batch = self.buffer.transitions(self._places)
        if weights is not None:
            batch.weight = weights[:, None] * np.ones_like(batch.reward)
        return batch


def _require_memory(setup: ReplaySetup, capacity: int) -> None:
    spec, agents = setup.spec, len(setup.spec.agents)
    stored_once = agents * prod(spec.obs.local_shape) if spec.obs.images else 0
    per_agent = 8 * spec.action.size + 4 * setup.carry_size + 16
    size = capacity * (2 * setup.observation_bytes - stored_once + agents * per_agent)
    if size > (available := psutil.virtual_memory().available):
        raise Refusal(
            f"replay.capacity={capacity} needs {size / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB "
            "of memory is free. Lower replay.capacity."
        )


def refuse_gaps(setup: ReplaySetup, n_step: int, name: str) -> None:
    """For strategies that store only some steps."""
    if setup.carry_size or n_step > 1:
        clash = "a recurrent model" if setup.carry_size else f"replay.n_step={n_step}"
        raise Refusal(
            f"{name} leaves gaps between the steps that it stores, and {clash} needs unbroken "
            "sequences. Use model=mlp or cnn, with replay.n_step=1."
        )

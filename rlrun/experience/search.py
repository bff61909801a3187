"""A replay strategy in which the user writes the loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlrun.core.batch import Batch
from rlrun.core.errors import RunError
from rlrun.core.interfaces import Workers
from rlrun.core.records import Rollout, State, Step
from rlrun.envs.codec import Codec
from rlrun.experience.collector import Collector
from rlrun.experience.strategies import Replay, ReplaySetup, refuse_gaps
from rlrun.policies.policy import Choice


class Search(ABC):
    """Subclass this, and name the class in `replay._target_`."""

    @abstractmethod
    def search(self, env: "EnvHandle") -> None:
        """Steps `env`, stores what should be learned from, and returns."""

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:  # noqa: B027 (optional to override)
        pass


class _OutOfSteps(BaseException):
    """Ends a search at the end of the run's budget. A user's `except Exception` lets it pass."""


class _Kept(NamedTuple):
    start: int  # rows of the round
    end: int
    reward: Any
    discount: float | None


class EnvHandle:
    """One env and the current policy, in the env's own types. The env resets itself."""

    def __init__(self, collector: Collector, codec: Codec, steps: int, budget: int) -> None:
        self._collector, self._codec = collector, codec
        self._steps, self._budget = steps, budget
        self._chosen: tuple[Any, Choice] | None = None
        self._taken: list[Rollout] = []
        self._rows: dict[int, int] = {}  # by the id of a step, which `_taken` keeps alive
        self._episodes = [0]  # how many had ended before each row
        self._kept: list[_Kept] = []

    def act(self, *, greedy: bool = False) -> Any:
        """The policy's action for the current observation; exploring, unless `greedy`."""
        collector = self._collector
        collector.policy.steps = self._steps
        choice = collector.policy.act(collector.envs.obs, None, None if greedy else collector.rng)
        self._chosen = self._codec.decode_action(choice.action[0], collector.envs.alive[0]), choice
        return deepcopy(self._chosen[0])  # the user may edit it before stepping

    def step(self, action: Any) -> Step:
        """Executes any action, the policy's or your own."""
        if self._steps >= self._budget:
            raise _OutOfSteps
        if self._chosen is not None and data_equivalence(action, self._chosen[0], exact=True):
            choice = self._chosen[1]
        else:
            encoded = self._codec.encode_action(action)[None]
            values = encoded[..., len(self._codec.spec.action.choices) :]
            values.clip(-1, 1, out=values)  # as the env adapter will: store what is executed
            choice = Choice(encoded, np.zeros(encoded.shape[:2], np.float32), None)
        self._chosen = None
        rollout = self._collector.collect(1, self._steps, choice)
        if not rollout.steps:  # a vector env spent that call on its reset
            return self.step(action)
        self._steps += 1
        step = rollout.events[0]
        assert isinstance(step, Step)
        self._rows[id(step)] = len(self._taken)
        self._episodes.append(self._episodes[-1] + step.ended)
        self._taken.append(rollout)
        return step

    def store(
        self,
        step: Step,
        *,
        start: Step | None = None,
        reward: Any = None,
        discount: float | None = None,
    ) -> None:
        """Stores `step`. With `start`, the observation and action are that earlier step's.

        `reward` and `discount` default to the discounted sum and product from `start` to `step`.
        """
        rows = [self._rows.get(id(one), -1) for one in (start or step, step)]
        if not 0 <= rows[0] <= rows[1]:
            raise RunError("env.store takes steps of the current search, `start` no later than it.")
        if self._episodes[rows[0]] != self._episodes[rows[1]]:
            raise RunError("env.store takes steps of one episode. End a search at `step.ended`.")
        numbers = [*(reward.values() if isinstance(reward, dict) else [reward]), discount]
        if not all(number is None or np.isfinite(number).all() for number in numbers):
            raise RunError(f"env.store takes finite numbers, not {reward=} and {discount=}.")
        self._kept.append(_Kept(rows[0], rows[1], reward, discount))


class SearchReplay(Replay):
    """A round is whole searches, env after env, until it has `round_steps` steps."""

    def __init__(
        self,
        setup: ReplaySetup,
        search: Search,
        collectors: Sequence[Collector],
        codec: Codec,
        round_steps: int,
        **buffer: Any,
    ) -> None:
        refuse_gaps(setup, buffer["n_step"], f"replay._target_={type(search).__name__}")
        super().__init__(setup, **buffer)
        self.search, self.collectors, self.codec = search, collectors, codec
        self.round_steps = round_steps
        self.searches = self.rejected = 0
        self._kept: list[_Kept] = []
        for collector in collectors:
            collector.envs.record_steps = True

    def collect(self, workers: Workers, steps: int) -> Rollout:
        taken: list[Rollout] = []
        self._kept = []
        while len(taken) < min(self.round_steps, self.setup.total_steps - steps):
            collector, done = self.collectors[self.searches % len(self.collectors)], len(taken)
            env = EnvHandle(collector, self.codec, steps + done, self.setup.total_steps)
            with suppress(_OutOfSteps):
                self.search.search(env)
            if not env._taken:
                raise RunError(f"{type(self.search).__name__}.search returned without a step.")
            self.searches += 1
            self._kept += [k._replace(start=k.start + done, end=k.end + done) for k in env._kept]
            taken += env._taken
        self.rejected += len(taken) - len({kept.end for kept in self._kept})
        return Rollout(
            Batch.concatenate([one.batch for one in taken], axis=0),
            steps=len(taken),
            envs=taken[0].envs,
            events=[event for one in taken for event in one.events],
            env_seconds=sum(one.env_seconds for one in taken),
            acting_seconds=sum(one.acting_seconds for one in taken),
        )

    def store(self, batch: Batch) -> None:
        for start, end, reward, discount in self._kept:
            opening, row = batch[start : start + 1], batch[end : end + 1]
            row.obs, row.action, row.log_prob = opening.obs, opening.action, opening.log_prob
            powers = self.setup.gamma ** np.arange(end - start + 2)
            if reward is None:
                reward = powers[:-1] @ batch.reward[start : end + 1, 0]
            elif isinstance(reward, dict):
                reward = [reward.get(agent, 0.0) for agent in self.codec.agents]
            row.reward = np.full_like(row.reward, reward)
            row.discount = np.full_like(row.reward, powers[-1] if discount is None else discount)
            super().store(row)

    def metrics(self) -> dict[str, float]:
        return {**super().metrics(), "replay/rejected": self.rejected}

    def state_dict(self) -> State:
        own = {"searches": self.searches, "rejected": self.rejected}
        return {**super().state_dict(), **own, "search": self.search.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.searches, self.rejected = state["searches"], state["rejected"]
        self.search.load_state_dict(state["search"])

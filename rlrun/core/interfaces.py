"""The interfaces that let one layer use another without importing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rlrun.core.batch import Array, Obs
from rlrun.core.records import Episode, Rollout, State, Step
from rlrun.core.spec import EnvSpec


@dataclass(slots=True)
class Outcome:
    """What one step of B envs gave. Arrays lead with [B, N]."""

    next_obs: Obs  # the true successor, before any reset
    reward: Array  # float32
    terminated: Array
    truncated: Array
    extras: dict[str, Array]  # the `env.info_keys`
    episodes: list[Episode]  # those that this step ended
    steps: list[Step]  # one per env that stepped if `record_steps`, else empty


class Envs(Protocol):
    """B envs of N agents that reset themselves. An array handed out is never written again."""

    spec: EnvSpec
    ids: list[int]  # each env's number within the run
    record_steps: bool
    obs: Obs  # what the next action answers
    alive: Array  # [B, N]: who acts on the next step
    first: Array  # [B, N]: whose episode starts with `obs`

    def step(self, action: Array) -> Outcome: ...

    def call(self, name: str, *arguments: Any) -> list[Any]:
        """Calls this method of each env, and returns what each gave."""

    def set(self, name: str, value: Any) -> None: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> bool:
        """Rebuilds the episodes in progress. False if that failed and fresh ones were started."""

    def close(self) -> None: ...


class Actor(Protocol):
    """What a worker runs: some of the run's envs, and a copy of the policy."""

    @property
    def envs(self) -> Sequence[Envs]: ...

    def work(self, weights: State, rows: int, steps: int) -> Rollout:
        """Takes `rows` steps in each env with these weights; the run has made `steps` so far."""

    def close(self) -> None: ...


class Workers(Protocol):
    """The learner's source of rollouts."""

    def start(self) -> None: ...

    def wait_until_ready(self) -> None: ...

    def collect(self, steps: int) -> Rollout:
        """The next rollout of a run that has made `steps`; the last one is cut to the budget."""

    def call(self, name: str, *arguments: Any) -> list[Any]:
        """Calls this method of every training env, and returns what each gave, in their order.

        Envs that replace lost ones, and those of a resumed run, are told what the first were.
        """

    def set(self, name: str, value: Any) -> None: ...

    def metrics(self) -> dict[str, float]:
        """The `workers/` metrics since the last call."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...

    def close(self) -> None: ...

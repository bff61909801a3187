"""Steps envs with a policy, and stacks what happened into a batch."""

import logging
from time import perf_counter

import numpy as np

from rlrun.core.batch import Array, Batch, Obs
from rlrun.core.errors import RunError
from rlrun.core.interfaces import Envs, Outcome
from rlrun.core.records import Episode, Rollout, State, Step
from rlrun.envs.pools.segment import PlainSegment, plain_segment
from rlrun.policies.policy import Choice, Policy

log = logging.getLogger("rlrun")


class Collector:
    def __init__(self, envs: Envs, policy: Policy, rng: np.random.Generator | None) -> None:
        """Without `rng` the policy acts greedily."""
        self.envs, self.policy, self.rng = envs, policy, rng
        self._carry = policy.blank_carry(len(envs.ids))

    @property
    def carry(self) -> Array:
        """The memory that the next action starts from."""
        return None if self._carry is None else self._carry * ~self.envs.first[..., None]

    def choose(self) -> Choice:
        return self.policy.act(self.envs.obs, self.carry, self.rng)

    def step(self, choice: Choice) -> Outcome:
        self._carry = choice.carry
        return self.envs.step(choice.action)

    def collect(self, rows: int, steps: int, given: Choice | None = None) -> Rollout:
        """`rows` steps in every env of a run that has made `steps`; `given` replaces the policy."""
        self.policy.steps = steps
        is_usual = type(self) is Collector and given is None and self._carry is None
        if is_usual and (segment := plain_segment(self.envs, rows)):
            return self._collect_plainly(segment, rows, steps)
        return self._collect_step_by_step(rows, steps, given)

    def _collect_plainly(self, segment: PlainSegment, rows: int, steps: int) -> Rollout:
        ids, started, env_seconds = self.envs.ids, perf_counter(), 0.0
        choices = self.policy.for_rollout(rows, len(ids), self.rng)
        act, step, seen = choices.act, segment.step, segment.seen
        for row in range(rows):
            action = act(seen)
            acted = perf_counter()
            try:
                seen = step(row, action)
            except RunError as error:
                error.step = steps + (row + 1) * len(ids)
                raise
            env_seconds += perf_counter() - acted
        batch = segment.finish(*choices.finish())
        acting_seconds = perf_counter() - started - env_seconds
        return Rollout(batch, rows * len(ids), ids, segment.events, env_seconds, acting_seconds)

    def _collect_step_by_step(self, rows: int, steps: int, given: Choice | None) -> Rollout:
        envs = self.envs
        before, choices, outcomes = [], [], []
        events: list[Step | Episode] = []
        started, env_seconds = perf_counter(), 0.0
        for row in range(rows):
            before.append((envs.obs, envs.first, envs.alive, self.carry))
            choices.append(given or self.choose())
            acted = perf_counter()
            try:
                outcome = self.step(choices[-1])
            except RunError as error:
                error.step = steps + (row + 1) * len(envs.ids)
                raise
            env_seconds += perf_counter() - acted
            outcomes.append(outcome)
            events += outcome.steps
            events += outcome.episodes

        obs, first, alive, carry = zip(*before, strict=True)
        batch = Batch(
            obs=Obs.stack(obs),
            next_obs=Obs.stack([outcome.next_obs for outcome in outcomes]),
            action=np.array([choice.action for choice in choices]),
            log_prob=np.array([choice.log_prob for choice in choices], np.float32),
            reward=np.array([outcome.reward for outcome in outcomes]),
            terminated=np.array([outcome.terminated for outcome in outcomes]),
            truncated=np.array([outcome.truncated for outcome in outcomes]),
            first=np.array(first),
            valid=np.array(alive),
            carry=None if self._carry is None else np.array(carry),
            extras={
                name: np.array([outcome.extras[name] for outcome in outcomes])
                for name in outcomes[0].extras
            },
        )
        # A vector env may spend a row on its reset, in which nobody acts.
        taken = int(np.count_nonzero(np.logical_or.reduce(batch.valid, -1)))
        acting_seconds = perf_counter() - started - env_seconds
        return Rollout(batch, taken, envs.ids, events, env_seconds, acting_seconds)

    def weights(self) -> State:
        """What a worker needs to act as this collector would."""
        return self.policy.weights()

    def load_weights(self, weights: State) -> None:
        self.policy.load_weights(weights)

    def state_dict(self) -> State:
        assert self.rng is not None
        rng = self.rng.bit_generator.state
        return {"envs": self.envs.state_dict(), "rng": rng, "carry": self._carry}

    def load_state_dict(self, state: State) -> None:
        assert self.rng is not None
        self.rng.bit_generator.state = state["rng"]
        self._carry = state["carry"]
        if not self.envs.load_state_dict(state["envs"]):
            log.warning(
                "The env did not come back to the saved observation when its episode was replayed, "
                "so fresh episodes start here, and this run will differ from an unbroken one."
            )

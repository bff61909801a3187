"""Envs whose steps are attempts: each is marked as a success or not, and failures are masked."""

from collections.abc import Callable

import numpy as np

from rlrun.core.batch import Array, Obs
from rlrun.core.errors import Refusal
from rlrun.core.interfaces import Envs, Outcome
from rlrun.core.records import State, Step
from rlrun.policies.failed_actions import FailedActions, unchanged

Condition = Callable[[Step], object]  # None means that the step does not say


def info_flag(key: str) -> Condition:
    return lambda step: step.info.get(key)


class AttemptEnvs:
    """Adds the extras `success` and `answered`, which is False where the condition gave None."""

    def __init__(self, envs: Envs, condition: Condition) -> None:
        if len(envs.spec.agents) > 1:
            raise Refusal(
                "replay=until_success follows one agent's attempts, and this env has "
                f"{len(envs.spec.agents)} agents. Use replay=uniform."
            )
        self._envs, self._condition = envs, condition
        self.spec, self.ids, self.record_steps = envs.spec, envs.ids, envs.record_steps
        envs.record_steps = True
        self._failed = None
        if envs.spec.action.kind == "discrete":
            self._failed = FailedActions(len(envs.ids), envs.spec.action.choices[0])
        self._look()

    def step(self, action: Array) -> Outcome:
        outcome = self._envs.step(action)
        success, answered = np.zeros((2, len(self.ids), 1), bool)
        for step in outcome.steps:
            verdict, column = self._condition(step), self.ids.index(step.env)
            success[column], answered[column] = bool(verdict), verdict is not None
        outcome.extras = {**outcome.extras, "success": success, "answered": answered}
        if not self.record_steps:
            outcome.steps = []
        if self._failed is not None:
            stuck = ~success[:, 0] & self.alive[:, 0] & unchanged(self.obs, outcome.next_obs)
            self._failed.record(action, stuck)
            outcome.next_obs = self._failed.restrict(outcome.next_obs)
            self._failed.untried[self._envs.first] = True
        self._look()
        return outcome

    def state_dict(self) -> State:
        untried = None if self._failed is None else self._failed.untried
        return {"envs": self._envs.state_dict(), "untried": untried}

    def load_state_dict(self, state: State) -> bool:
        came_back = self._envs.load_state_dict(state["envs"])
        if came_back and self._failed is not None:
            self._failed.untried[:] = state["untried"]
        self._look()
        return came_back

    def close(self) -> None:
        self._envs.close()

    def _look(self) -> None:
        obs = self._envs.obs
        self.obs: Obs = obs if self._failed is None else self._failed.restrict(obs)
        self.alive, self.first = self._envs.alive, self._envs.first

"""Greedy episodes, on envs of their own."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rlrun.core.interfaces import Envs
from rlrun.core.records import Episode, Evaluation
from rlrun.core.seeding import stream
from rlrun.experience.collector import Collector
from rlrun.policies.policy import Policy
from rlrun.training import global_rng

log = logging.getLogger("rlrun")
_ENVS = 10  # stepped side by side


@dataclass
class Evaluator:
    """Every evaluation meets the same episodes, so two differ only by the policy."""

    make_envs: Callable[[range], Envs]  # takes the envs' numbers, and may make more than asked
    policy: Policy
    max_steps: int
    seed: int
    _warned: bool = False

    def __call__(
        self,
        episodes: int,
        *,
        abandon: Callable[[], bool] = lambda: False,
        width: int = _ENVS,
        watch: Callable[[Envs], None] = lambda envs: None,
    ) -> Evaluation | None:
        """None if abandoned. `watch` sees the envs before each step."""
        played: list[Episode] = []
        first_id = 0
        with global_rng.restored():
            global_rng.seed_all(stream(self.seed, "evaluation"))
            while (left := episodes - len(played)) > 0:
                with closing(self.make_envs(range(first_id, first_id + min(left, width)))) as envs:
                    played += self._play(envs, left, abandon, watch)
                    first_id += len(envs.ids)
                if abandon():
                    return None
        returns = [episode.mean_return for episode in played]
        lengths = [episode.length for episode in played]
        return Evaluation(returns, lengths, float(np.mean(returns)), float(np.std(returns)))

    def _play(
        self, envs: Envs, episodes: int, abandon: Callable[[], bool], watch: Callable[[Envs], None]
    ) -> list[Episode]:
        # A fixed share for each env: taking the first to finish would favour short episodes.
        owed = np.array([len(part) for part in np.array_split(range(episodes), len(envs.ids))])
        collector, played = Collector(envs, self.policy, None), []
        returns, lengths = np.zeros(envs.alive.shape), np.zeros(len(owed), int)
        while owed.any() and not abandon():
            watch(envs)
            outcome = collector.step(collector.choose())
            returns += outcome.reward
            lengths += 1
            for episode in outcome.episodes:
                column = envs.ids.index(episode.env)
                returns[column] = lengths[column] = 0
                if owed[column]:
                    owed[column] -= 1
                    played.append(episode)
            for column in np.flatnonzero((lengths >= self.max_steps) & (owed > 0)).tolist():
                totals = dict(zip(envs.spec.agents, returns[column].tolist(), strict=True))
                played.append(Episode(envs.ids[column], int(lengths[column]), totals))
                owed[column] = 0  # this env is stuck in its episode; fresh ones play the rest
                self._warn_of_cut()
        return played

    def _warn_of_cut(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                f"An evaluation episode was cut at {self.max_steps} steps (eval.max_steps)."
            )

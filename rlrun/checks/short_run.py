"""The whole composition on the real env, watched from `on_run_start` to `on_run_end`."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from rlrun.checks.findings import Finding, judged, own_methods
from rlrun.checks.gradients import GradientWatch
from rlrun.checks.modes import ModeWatch
from rlrun.checks.rehearsal import learn, rehearsal, start, unsettle
from rlrun.checks.stored_rows import RowWatch
from rlrun.config.run_config import RunConfig
from rlrun.core.batch import Batch
from rlrun.core.imports import is_rlruns
from rlrun.core.interfaces import Workers
from rlrun.experience.search import SearchReplay
from rlrun.experience.strategies import Replay
from rlrun.training.loop import Loop
from rlrun.training.selection import metrics_of
from rlrun.wiring.build import Built

_ENV_STEPS = 400  # of waiting for an episode to end, or for a user's writer to show its ways
_GRADIENT_STEPS = 100  # of waiting for a network that is not in every step, such as DroQ's actor
_EVALUATION_STEPS = 1100


@dataclass
class Seen:
    """What the later checks take from the short run."""

    loop: Loop  # its envs are closed
    batches: deque[Batch] = field(default_factory=lambda: deque(maxlen=4))  # the learner's last
    has_invalid_rows: bool = False
    has_other_discounts: bool = False  # than gamma, as n-step returns have
    episodes: int = 0
    illegal: list[str] = field(default_factory=list)

    def suspects(self) -> list[str]:
        """The user's code in the learner."""
        loop = self.loop
        hooks = [*loop.hooks.of["on_loss"]]
        own = [hook.__qualname__ for hook in hooks if not is_rlruns(hook)]
        parts = loop.learner.algorithm, loop.run.model, loop.run.policy
        return [method for part in parts for method in own_methods(part)] + own


def short_run(config: RunConfig, results: list[Seen]) -> Iterator[Finding]:
    """Adds to `results` once it has trained."""
    with rehearsal(config, is_new=True) as built:
        loop = start(built.loop)
        seen, gradients, rows = Seen(loop), GradientWatch(loop), watch_rows(loop)
        unsettle(gradients.names)
        modes = ModeWatch(loop)
        _listen(loop, seen)

        def more() -> bool:
            waits = loop.run.steps < _ENV_STEPS and bool(rows or not seen.episodes)
            return waits or bool(loop.learner.step.count < _GRADIENT_STEPS and gradients.missed())

        learn(loop, more=more)
        results.append(seen)
        rule = f"{loop.run.steps:,} steps on the real env gave no error, NaN or illegal action."
        has_ended = _finish(built, seen)
    rule += " No episode ended, so on_evaluation and on_run_end were not called." * (not has_ended)
    yield judged("training", rule, seen.illegal)
    for watch in (gradients, modes, rows):
        yield from watch.findings() if watch else ()


def watch_rows(loop: Loop) -> RowWatch | None:
    """Of a writer that is the user's."""
    replay = loop.replay
    is_own = isinstance(replay, SearchReplay) or own_methods(replay)
    return RowWatch(replay) if isinstance(replay, Replay) and is_own else None


def _listen(loop: Loop, seen: Seen) -> None:
    collect, gamma = loop.replay.collect, loop.run.config["algo"]["gamma"]
    # A Search may take an action that is banned, which the mask does not tell from an illegal one.
    is_search = isinstance(loop.replay, SearchReplay)
    heeds_masks = not (is_search and getattr(loop.replay, "attempts", None))

    def collected(workers: Workers, steps: int) -> Any:
        rollout = collect(workers, steps)
        if heeds_masks and rollout.steps and (illegal := _illegal(rollout.batch, loop)):
            who = "The Search" if is_search else "The policy"
            seen.illegal.append(f"{who} took the action {illegal}, which the env's mask forbids.")
        return rollout

    def learned(run: Any, batch: Batch, update: Any) -> None:
        seen.batches.append(batch)
        seen.has_invalid_rows |= not batch.valid.all()
        if batch.discount is not None:
            seen.has_other_discounts |= not np.allclose(batch.discount[batch.valid], gamma)

    def ended(run: Any, episode: Any) -> None:
        seen.episodes += 1

    vars(loop.replay)["collect"] = collected
    loop.hooks.of["on_learn_on_batch"].append(learned)
    loop.hooks.of["on_episode_end"].append(ended)


def _illegal(batch: Batch, loop: Loop) -> list[int] | None:
    if batch.obs.mask is None:
        return None
    choices = loop.run.spec.action.choices
    taken = batch.action[batch.valid][:, : len(choices)].astype(int)
    legal = np.take_along_axis(batch.obs.mask[batch.valid], taken + np.cumsum(choices) - choices, 1)
    return None if legal.all() else list(taken[~legal.all(1)][0].tolist())


def _finish(built: Built, seen: Seen) -> bool:
    """As a run ends. Its hooks may read an episode's metrics, so they need one."""
    loop, steps = built.loop, count()
    evaluation = built.evaluator(1, abandon=lambda: next(steps) > _EVALUATION_STEPS)
    if evaluation is None or not (seen.episodes or loop.run.config["data"]):
        return False
    loop.metrics.add(metrics_of(evaluation) | loop.learner.metrics())
    loop.call("on_evaluation", evaluation)
    loop.call("on_run_end")
    loop.learner.algorithm.tables()
    return True

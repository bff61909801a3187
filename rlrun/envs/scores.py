"""The task's own score and episodes, as they are beneath an env's wrappers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from rlrun.envs.layers import kind, layers
from rlrun.envs.pool import EnvPool

Score = dict[Any, float]  # by agent; a Gymnasium env's one agent is None

# These hand on each reward, and start and end no episode that the task goes on with.
_PLAIN = (gymnasium.Wrapper, gymnasium.ObservationWrapper, gymnasium.ActionWrapper)
_PLAIN_STANDARD = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_PLAIN_METHODS = {(one.step, one.reset) for one in (*_PLAIN, *_PLAIN_STANDARD)}
_FOR_LEARNING = ("ClipReward", "NormalizeReward")  # Gymnasium's, single and vector


class Verdict(NamedTuple):
    """On the episode that the last reset followed."""

    over: bool  # False if a wrapper ended it for training's sake, and the task plays on
    score: Score | None  # None if the rewards that the agent was given are all there is


AS_GIVEN = Verdict(True, None)


class Scorekeeper:
    """Listens to the innermost env. A wrapper of ours there would hide it from the one above."""

    def __init__(self, env: Any) -> None:
        stack = [layer for layer in layers(env) if kind(layer) == kind(env)]
        marked = (i for i, layer in enumerate(stack) if hasattr(type(layer), "is_the_task"))
        *above, task = stack[: next(marked, len(stack)) + 1]
        self.verdict = AS_GIVEN
        self._totals: Score = {}
        self._readable = True  # a wrapper may be what makes a number of the reward
        self._ended = False  # the task's own episode
        self._resetting = False
        self.listens = any((type(x).step, type(x).reset) not in _PLAIN_METHODS for x in above)
        if self.listens:
            self._task, self._task_step, self._task_reset = task, task.step, task.reset
            self._env_reset = env.reset
            task.step, task.reset, env.reset = self._step, self._restart, self._reset

    @property
    def score(self) -> Score | None:
        """Of the episode so far."""
        return dict(self._totals) if self._totals and self._readable else None

    def _step(self, *action: Any, **named: Any) -> Any:
        result = self._task_step(*action, **named)
        try:
            reward, totals = result[1], self._totals
            if isinstance(result[2], Mapping):
                for agent, gain in reward.items():
                    totals[agent] = totals.get(agent, 0.0) + _number(gain)
                self._ended = not self._task.agents
            else:
                totals[None] = totals.get(None, 0.0) + _number(reward)
                self._ended = bool(result[2] or (len(result) == 5 and result[3]))
        except (AttributeError, LookupError, TypeError, ValueError):
            self._readable = False
        return result

    def _restart(self, *args: Any, **kwargs: Any) -> Any:
        if self._resetting:  # a wrapper that restarts the task within a step makes one long episode
            self._close()
        return self._task_reset(*args, **kwargs)

    def _reset(self, *args: Any, **kwargs: Any) -> Any:
        self.verdict, self._resetting = Verdict(False, None), True
        if self._ended or self.score is None:
            self._close()
        try:
            return self._env_reset(*args, **kwargs)
        finally:
            self._resetting = False

    def _close(self) -> None:
        if not self.verdict.over:  # a wrapper may restart the task again before its reset is done
            self.verdict = Verdict(True, self.score)
        self._totals, self._ended = {}, False


def scorekeeper(env: Any) -> Scorekeeper:
    """The env's one scorekeeper, which evaluation shares when it borrows the env."""
    if "rlrun_scorekeeper" not in vars(env):
        vars(env)["rlrun_scorekeeper"] = Scorekeeper(env)
    keeper: Scorekeeper = vars(env)["rlrun_scorekeeper"]
    return keeper


def _number(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def stated_score(info: Any) -> float | None:
    """The return that RecordEpisodeStatistics, SB3's Monitor or the env itself puts in `info`."""
    episode = info.get("episode") if isinstance(info, Mapping) else None
    try:
        return _number(episode["r"]) if isinstance(episode, Mapping) else None
    except (KeyError, TypeError, ValueError):
        return None


def states_a_learning_reward(env: Any) -> bool:
    """Whether `info["episode"]` is recorded after the rewards were clipped or normalised."""
    names = [type(layer).__name__ for layer in layers(env)]
    recorder = next((i for i, name in enumerate(names) if name == "RecordEpisodeStatistics"), None)
    return recorder is not None and any(name in _FOR_LEARNING for name in names[recorder:])


@contextmanager
def whole_games(pool: EnvPool, wanted: bool) -> Iterator[None]:
    """Gymnasium's AtariPreprocessing can start a new game at each lost life; here it does not."""
    by_lives = wanted and pool.attribute("terminal_on_life_loss")
    if by_lives:
        pool.set("terminal_on_life_loss", False)
    yield
    if by_lives:
        pool.set("terminal_on_life_loss", True)

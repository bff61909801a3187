"""The task's own score and episodes inside a vector env, which resets its envs by itself."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlrun.core.batch import Array
from rlrun.envs.layers import by_lives_warning, envpool_config, layers, time_limit, wrapper_warnings
from rlrun.envs.scores import (
    AS_GIVEN,
    Score,
    Scorekeeper,
    Verdict,
    states_a_learning_reward,
)

_ASKED = "rlrun_arguments"  # on a vector env: what its maker asked of its constructor


class VectorScores:
    """For a native vector env: the rewards beneath any vector wrappers."""

    waits = False  # whether an episode's verdict comes only with the reset after it

    def __init__(self, env: Any) -> None:
        self.inner = layers(env)[-1]
        self.time_limit, self.warnings = time_limit(env), wrapper_warnings(env)
        self.trusts_info = not states_a_learning_reward(env)
        self._inner_step, self.inner.step = self.inner.step, self._step
        self.gains: Array = None  # of the last step

    def _step(self, actions: Any) -> Any:
        result = self._inner_step(actions)
        self.gains = np.array(result[1], np.float64)  # vector wrappers write over the rewards
        return result

    def verdict(self, index: int) -> Verdict:
        return AS_GIVEN

    def score(self, index: int) -> Score | None:
        return None


class _OfSingleEnvs(VectorScores):
    """Gymnasium's Sync and Async vector envs, with a scorekeeper on each env inside."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        limit, warnings, trusted, self.waits = self.inner.call("rlrun_facts")[0]
        self.time_limit = self.time_limit or limit
        self.warnings += warnings
        self.trusts_info &= trusted

    def verdict(self, index: int) -> Verdict:
        return self.inner.call("rlrun_scores")[index][0] if self.waits else AS_GIVEN

    def score(self, index: int) -> Score | None:
        return self.inner.call("rlrun_scores")[index][1] if self.waits else None


class _OfAleVector(VectorScores):
    """ALE's own vector env tells nobody the unclipped reward, so the clipping is done here."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        asked = getattr(self.inner, _ASKED)
        self.time_limit = asked["max_num_frames_per_episode"]
        self.waits = asked["life_loss_info"]  # which plays on, where episodic_life starts anew
        if asked["episodic_life"]:
            self.warnings.append(by_lives_warning("AtariVectorEnv(episodic_life=True)"))
        self.trusts_info &= not (self.waits or asked["reward_clipping"])
        self._clips = asked["reward_clipping"]
        self._frames = self._frames_before = np.zeros(self.inner.num_envs, np.int64)

    def _step(self, actions: Any) -> Any:
        batch, rewards, terminations, truncations, info = super()._step(actions)
        self._frames_before, self._frames = self._frames, info["episode_frame_number"].copy()
        rewards = np.clip(rewards, -1, 1) if self._clips else rewards
        return batch, rewards, terminations, truncations, info

    def verdict(self, index: int) -> Verdict:
        return Verdict(not self.waits or self._frames[index] < self._frames_before[index], None)


class _OfEnvPoolAtari(VectorScores):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        config = self.inner.config
        self.trusts_info &= not (config["episodic_life"] or config["reward_clip"])

    def _step(self, actions: Any) -> Any:
        result = super()._step(actions)
        info = result[4]
        self.gains = info["reward"].astype(np.float64)
        self._over = info["terminated"].astype(bool) | (info["elapsed_step"] >= self.time_limit)
        return result

    def verdict(self, index: int) -> Verdict:
        return Verdict(bool(self._over[index]), None)


def vector_scores(env: Any) -> VectorScores:
    """The env's one listener, which evaluation shares when it borrows the env."""
    inner, kind = layers(env)[-1], VectorScores
    if "episodic_life" in (envpool_config(env) or ()):
        kind = _OfEnvPoolAtari
    elif hasattr(inner, _ASKED):
        kind = _OfAleVector if _is_ale(inner) else _OfSingleEnvs
    if "rlrun_listener" not in vars(inner):
        inner.rlrun_listener = kind(env)
    scores: VectorScores = inner.rlrun_listener
    return scores


def was_overheard(env: Any) -> bool:
    """False for ALE's vector env if making it was what imported ALE."""
    inner = layers(env)[-1]
    return hasattr(inner, _ASKED) or not _is_ale(inner)


@contextmanager
def overhearing(whole_games: bool) -> Iterator[None]:
    """While a user's factory runs. Once made, these envs are out of reach: in C++, or in other
    processes."""
    changes: dict[type, Callable[[Mapping[str, Any]], dict[str, Any]]] = {
        SyncVectorEnv: _keep_scores,
        AsyncVectorEnv: _keep_scores,
    }
    if ale := sys.modules.get("ale_py.vector_env"):
        lives = {"episodic_life": False} if whole_games else {}
        changes[ale.AtariVectorEnv] = lambda asked: {"reward_clipping": False, **lives}
    with ExitStack() as stack:
        for owner, change in changes.items():
            original = vars(owner)["__init__"]
            stack.callback(setattr, owner, "__init__", original)
            owner.__init__ = _overheard(original, change)  # type: ignore[misc]
        yield


def _overheard(constructor: Any, change: Callable[[Mapping[str, Any]], dict[str, Any]]) -> Any:
    @wraps(constructor)
    def construct(env: Any, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(constructor).bind(env, *args, **kwargs)
        call.apply_defaults()
        setattr(env, _ASKED, dict(call.arguments))
        call.arguments.update(change(call.arguments))
        constructor(*call.args, **call.kwargs)

    return construct


def _keep_scores(asked: Mapping[str, Any]) -> dict[str, Any]:
    return {"env_fns": [partial(_with_scorekeeper, make) for make in asked["env_fns"]]}


def _with_scorekeeper(make: Callable[[], Any]) -> Any:
    env = make()
    keeper = Scorekeeper(env)
    trusted = not states_a_learning_reward(env)
    env.rlrun_facts = time_limit(env), wrapper_warnings(env), trusted, keeper.listens
    env.rlrun_scores = lambda: (keeper.verdict, keeper.score)
    return env


def _is_ale(inner: Any) -> bool:
    ale = sys.modules.get("ale_py.vector_env")
    return ale is not None and isinstance(inner, ale.AtariVectorEnv)

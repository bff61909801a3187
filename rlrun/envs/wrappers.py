"""Observation wrappers for `env.wrappers` that Gymnasium cannot express in YAML."""

from typing import Any

import gymnasium
from gymnasium.spaces import Box

from rlrun.core.errors import Refusal


class KeepIndices(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Shows only some entries of a vector observation."""

    def __init__(self, env: gymnasium.Env[Any, Any], indices: list[int]) -> None:
        super().__init__(env)
        space = _box(env, "KeepIndices")
        self.indices = list(indices)
        low, high = space.low[self.indices], space.high[self.indices]
        self.observation_space = Box(low, high, dtype=low.dtype.type)

    def observation(self, observation: Any) -> Any:
        return observation[self.indices]


class DeclareHigh(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Corrects an image's largest value, by which models scale it. The pixels stay as they are."""

    def __init__(self, env: gymnasium.Env[Any, Any], high: int) -> None:
        super().__init__(env)
        space = _box(env, "DeclareHigh")
        self.observation_space = Box(space.low, high, dtype=space.low.dtype.type)


def _box(env: gymnasium.Env[Any, Any], wrapper: str) -> Box:
    if not isinstance(env.observation_space, Box):
        raise Refusal(f"{wrapper} needs a Box observation, not {env.observation_space}.")
    return env.observation_space

"""Looking through an env's wrappers."""

from typing import Any

import gymnasium


def layers(env: Any) -> list[Any]:
    """The env as wrapped, and then everything inside it."""
    found: list[Any] = []
    while env is not None and not any(env is layer for layer in found):
        found.append(env)
        inside = getattr(env, "__dict__", {})
        env = inside.get("env", inside.get("aec_env"))
    return found


def time_limit(env: Any) -> int | None:
    """The outermost limit that the env declares on an episode's steps."""
    for layer in layers(env):
        declared = [getattr(layer, name, None) for name in ("max_episode_steps", "max_cycles")]
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            declared.append(layer._max_episode_steps)
        elif isinstance(layer, gymnasium.vector.VectorEnv) and layer.spec is not None:
            declared += [layer.spec.kwargs.get("max_episode_steps"), layer.spec.max_episode_steps]
        for limit in declared:
            if isinstance(limit, int) and limit > 0:
                return limit
    return None


def reward_threshold(env: Any) -> float | None:
    threshold = getattr(getattr(layers(env)[-1], "spec", None), "reward_threshold", None)
    return None if threshold is None else float(threshold)

"""From the `env` node of a config to a pool of envs that are ready to step."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium

from rlrun.core.errors import Refusal
from rlrun.core.imports import resolve
from rlrun.core.seeding import stream
from rlrun.envs.calling import construct, nearest, parameters, refusing
from rlrun.envs.gymnasium_pool import GymnasiumPool
from rlrun.envs.lookup import Maker, find_maker
from rlrun.envs.pettingzoo_pool import PettingZooPool
from rlrun.envs.pool import EnvPool, PoolOptions
from rlrun.envs.state import SOURCES
from rlrun.envs.vector_pool import VectorPool, env_count

__all__ = ["EnvPool", "make_envs"]


def make_envs(
    config: Mapping[str, Any],
    ids: Sequence[int],
    *,
    seed: int,
    purpose: str = "train",
    with_state: bool = False,
    render: bool = False,
) -> EnvPool:
    """One env for each of `ids`, already reset. Raises Refusal if the config cannot be served."""
    env_id, subject = str(config["id"]), f"env={config['id']}"
    options = _options(config, seed, purpose, with_state)
    wrappers = _entry(config, "wrappers", list, "[module:Class]")
    kwargs = dict(_entry(config, "kwargs", dict, "{name: value}"))
    maker = find_maker(env_id, _entry(config, "requires", dict, "{module: package}"))
    if render:
        kwargs["render_mode"] = "rgb_array"
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # frames need no display or sound
            os.environ.setdefault(driver, "dummy")

    with ExitStack() as on_failure:
        envs: list[Any] = []
        on_failure.callback(lambda: [env.close() for env in envs if _kind(env)])
        native_seed = int(stream(seed, purpose, ids[0]).integers(2**31 - 1))
        envs.append(_first_env(maker, kwargs, subject, len(ids), native_seed))
        while _kind(envs[0]) != "vector" and len(envs) < len(ids):
            envs.append(construct(maker.function, kwargs, subject, maker.constructor))
        if len(set(map(id, envs))) < len(envs):
            raise Refusal(f"{subject} returns the same object every time. Make a new env per call.")
        envs[:] = [_wrapped(env, wrappers, subject) for env in envs]
        _check_interface(envs[0], subject)
        pools = {"single": GymnasiumPool, "parallel": PettingZooPool, "vector": VectorPool}
        with refusing(subject):
            pool: EnvPool = pools[_kind(envs[0])](envs, ids, options)  # type: ignore[abstract]
            if render:
                pool.render()
        on_failure.pop_all()
    return pool


def _entry(config: Mapping[str, Any], key: str, kind: type, form: str) -> Any:
    value = config.get(key)
    if value is not None and not isinstance(value, kind):
        raise Refusal(f"env.{key}={value} has the wrong form. Write it as env.{key}={form}.")
    return value or kind()


def _options(config: Mapping[str, Any], seed: int, purpose: str, with_state: bool) -> PoolOptions:
    state = _entry(config, "state", dict, "{source: info, key: state}")
    source, key = state.get("source", "auto"), str(state.get("key", "state"))
    if source not in SOURCES:
        raise Refusal(
            f"env.state.source={source} is not one of {', '.join(SOURCES)}."
            + nearest(str(source), SOURCES)
        )
    info_keys, log_info = (
        list(dict.fromkeys(map(str, _entry(config, name, list, "[key]"))))
        for name in ("info_keys", "log_info")
    )
    return PoolOptions(seed, purpose, with_state, source, key, info_keys, log_info)


def _kind(env: Any) -> str:
    """Told by attributes, so that a Gymnasium run need not import PettingZoo."""
    if hasattr(env, "send") and hasattr(env, "recv"):  # EnvPool's envs subclass gymnasium.Env
        return "vector"
    if isinstance(env, gymnasium.Env):
        return "single"
    if isinstance(env, gymnasium.vector.VectorEnv) or hasattr(env, "single_action_space"):
        return "vector"
    if hasattr(env, "agent_iter"):
        return "aec"
    return "parallel" if callable(getattr(env, "action_space", None)) else ""


def _first_env(maker: Maker, kwargs: dict[str, Any], subject: str, count: int, seed: int) -> Any:
    """One env; or all of them, if the maker turns out to make a vector env."""
    function, known = maker.function, parameters(maker.function)
    if maker.gymnasium_id and "vectorization_mode" in kwargs:
        function = partial(gymnasium.make_vec, maker.gymnasium_id)
        kwargs = {"num_envs": count, **kwargs}
    elif "num_envs" in known:
        kwargs = {"num_envs": count, **({"seed": seed} if "seed" in known else {}), **kwargs}
    env = construct(function, kwargs, subject, maker.constructor)
    if _kind(env) != "vector":
        return env
    made, envpool = env_count(env), hasattr(env, "recv")
    open_ended = "num_envs" not in kwargs and any(p.kind is p.VAR_KEYWORD for p in known.values())
    wrong_count = f"{subject} made a vector env of {made} envs where {count} are needed."
    if open_ended and (made != count or envpool):
        env.close()
        seeded = {"seed": seed} if envpool else {}  # EnvPool is seeded when made, not when reset
        try:
            env = construct(function, {"num_envs": count, **seeded, **kwargs}, subject)
        except Refusal as error:
            raise (Refusal(f"{wrong_count} {error}") if made != count else error) from None
    if env_count(env) != count:
        env.close()
        raise Refusal(f"{wrong_count} Let it take num_envs, and leave that out of env.kwargs.")
    return env


def _wrapped(env: Any, wrappers: Sequence[Any], subject: str) -> Any:
    env = _simultaneous(env, subject)
    for entry in wrappers:
        arguments = dict(entry) if isinstance(entry, Mapping) else {"_target_": entry}
        target = arguments.pop("_target_", None)
        if not isinstance(target, str):
            raise Refusal(
                f"env.wrappers holds {entry}. Write each as module:Class, or as "
                "{_target_: module.Class, argument: value}."
            )
        name = f"env.wrappers: {target}"
        with refusing(name):
            wrapper = resolve(target, "env.wrappers")
            wrap = partial(wrapper, env)
        env = _simultaneous(construct(wrap, arguments, name), name)
    return env


def _simultaneous(env: Any, subject: str) -> Any:
    kind = _kind(env)
    if not kind:
        raise Refusal(
            f"{subject} gave a {type(env).__name__}, which is not a gymnasium.Env, a vector env "
            "or a PettingZoo env. Subclass one of those (the older `gym` package is not served)."
        )
    if kind != "aec":
        return env
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise Refusal(
            f"{subject} is turn-based (AEC), and PettingZoo cannot make its agents act at once, "
            "since its metadata lacks is_parallelizable. rlrun needs a parallel env."
        )
    from pettingzoo.utils.conversions import aec_to_parallel

    return aec_to_parallel(env)


def _check_interface(env: Any, subject: str) -> None:
    needed = {"single": ["observation_space", "action_space"], "parallel": ["possible_agents"]}
    for name in needed.get(_kind(env), []):
        if getattr(env, name, None) is None:
            raise Refusal(f"{subject} has no {name}. Set it in the env's constructor.")
    known = parameters(env.reset)
    takes_seed = "seed" in known or any(p.kind is p.VAR_KEYWORD for p in known.values())
    if not takes_seed and _kind(env) != "vector":
        raise Refusal(f"{subject}: reset() takes no seed. Define reset(seed=None, options=None).")

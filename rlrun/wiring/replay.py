"""The replay strategy, from a config."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from rlrun.core.errors import Refusal
from rlrun.core.imports import resolve
from rlrun.core.interfaces import Envs
from rlrun.core.records import Rollout
from rlrun.core.seeding import stream
from rlrun.core.spec import EnvSpec
from rlrun.envs.codec import Codec
from rlrun.envs.pool import EnvPool
from rlrun.experience.attempts import AttemptEnvs, Condition, info_flag
from rlrun.experience.collector import Collector
from rlrun.experience.search import Search, SearchReplay
from rlrun.experience.strategies import OnPolicy, ReplaySetup
from rlrun.policies.agent import Agent
from rlrun.policies.policy import Policy
from rlrun.wiring.instantiate import instantiate, target_of

_BUFFER_KEYS = ("capacity", "n_step", "sequence", "burn_in", "priority")
_UNTIL_SUCCESS_KEYS = ("info_key", "condition", "max_attempts", "keep")  # passed on if asked for


def is_search(values: Mapping[str, Any]) -> bool:
    """Whether the strategy is the user's own loop, which steps each env by itself."""
    strategy = target_of(values["replay"], "replay")
    if not (isinstance(strategy, type) and issubclass(strategy, Search | OnPolicy)):
        raise Refusal(f"replay._target_={values['replay']['_target_']} must subclass rlrun.Search.")
    return issubclass(strategy, Search)


def build_replay(
    values: Mapping[str, Any], codec: Codec, carry_size: int, collectors: Sequence[Collector]
) -> OnPolicy:
    node, algo = values["replay"], values["algo"]
    if algo["needs"]["data"] == "fresh":
        if is_search(values):
            raise Refusal("A replay strategy of your own needs a replay algorithm, such as dqn.")
        return cast(OnPolicy, instantiate(node, "replay"))
    example = collectors[0].envs.obs[0]
    parts = (example.local, example.state, example.mask, example.vector)
    setup = ReplaySetup(
        spec=codec.spec,
        observation_bytes=sum(part.nbytes for part in parts if part is not None),
        carry_size=carry_size,
        num_envs=values["num_envs"],
        total_steps=values["total_steps"],
        rng=stream(values["seed"], "replay"),
        **{key: algo[key] for key in ("gamma", "batch_size", "updates", "warmup_steps")},
    )
    if not is_search(values):
        return cast(OnPolicy, instantiate(node, "replay", setup))
    asked = inspect.signature(target_of(node, "replay")).parameters
    unwanted = {*_BUFFER_KEYS, *(key for key in _UNTIL_SUCCESS_KEYS if key not in asked)}
    search = instantiate({key: x for key, x in node.items() if key not in unwanted}, "replay")
    round_steps = algo["rollout_steps"] * values["num_envs"]
    buffer = {key: node[key] for key in _BUFFER_KEYS}
    return SearchReplay(setup, search, collectors, codec, round_steps, **buffer)


def env_shares(values: Mapping[str, Any], ids: Sequence[int]) -> list[list[int]]:
    """The envs of each pool: all in one, unless a `Search` steps each by itself."""
    return [[one] for one in ids] if is_search(values) else [list(ids)]


def build_collectors(
    values: Mapping[str, Any],
    pools: Sequence[EnvPool],
    policy: Policy,
    record_steps: bool,
    generation: int = 0,
) -> list[Collector]:
    collectors = []
    for pool in pools:
        pool.record_steps = record_steps
        rng = stream(values["seed"], "acting", pool.ids[0], generation)
        collectors.append(Collector(acting_envs(values, pool, policy), policy, rng))
    return collectors


def worker_collect(
    values: Mapping[str, Any], codec: Codec, collectors: Sequence[Collector]
) -> Callable[[int, int], Rollout]:
    """How a remote worker gathers a rollout of some rows, in a run that has made some steps."""
    return collectors[0].collect


def success_condition(values: Mapping[str, Any]) -> Condition | None:
    replay = values["replay"]
    if not replay["_target_"].endswith(".UntilSuccess"):
        return None
    if replay["condition"] is None:
        return info_flag(replay["info_key"])
    condition: Condition = resolve(replay["condition"], "replay.condition")
    return condition


def acting_envs(values: Mapping[str, Any], pool: EnvPool, policy: Policy) -> Envs:
    """The envs as the policy meets them, in training and in evaluation."""
    condition = success_condition(values)
    return pool if condition is None else AttemptEnvs(pool, condition)


def build_agent(
    values: Mapping[str, Any], policy: Policy, codec: Codec, rng: np.random.Generator
) -> Agent:
    return Agent(policy, codec, rng, success_condition(values))


def acts_under_mask(values: Mapping[str, Any], spec: EnvSpec) -> bool:
    """Whether the policy is given a mask: the env's, or one that leaves out failed actions."""
    return spec.masked or (success_condition(values) is not None and spec.action.kind == "discrete")

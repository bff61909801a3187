"""The envs that a run trains and evaluates on, from a config."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlrun.core.errors import Refusal
from rlrun.core.imports import resolve
from rlrun.core.interfaces import Envs
from rlrun.envs.make import EnvPool, make_envs
from rlrun.experience.attempts import AttemptEnvs, Condition, info_flag
from rlrun.policies.policy import Policy
from rlrun.training.evaluation import Evaluator


def training_pool(values: Mapping[str, Any], ids: Sequence[int], generation: int = 0) -> EnvPool:
    """A later `generation` replaces a lost worker's envs, and must not repeat their episodes."""
    return make_envs(
        values["env"],
        ids,
        seed=values["seed"],
        purpose=f"train {generation}" if generation else "train",
        with_state=values["critic"]["central"],
    )


def success_condition(values: Mapping[str, Any]) -> Condition | None:
    """What ends a search of `replay=until_success`; None under any other strategy."""
    replay = values["replay"]
    if not replay["_target_"].endswith(".UntilSuccess"):
        return None
    if replay["condition"] is None:
        return info_flag(replay["info_key"])
    condition: Condition = resolve(replay["condition"], "replay.condition")
    return condition


def as_attempts(values: Mapping[str, Any], pool: EnvPool) -> Envs:
    condition = success_condition(values)
    return pool if condition is None else AttemptEnvs(pool, condition)


def build_evaluator(
    values: Mapping[str, Any], policy: Policy, time_limit: int | None, seed: int | None = None
) -> Evaluator:
    chosen_seed = values["seed"] if seed is None else seed

    def make(ids: range) -> Envs:
        return as_attempts(values, evaluation_pool(values, ids, chosen_seed))

    # One more than an env's own limit: a vector env may spend a step on its reset.
    max_steps = values["eval"]["max_steps"] if time_limit is None else time_limit + 1
    return Evaluator(make, policy, max(max_steps, values["eval"]["max_steps"]), chosen_seed)


def evaluation_pool(
    values: Mapping[str, Any], ids: range, seed: int, *, render: bool = False
) -> EnvPool:
    def make(ids: range) -> EnvPool:
        return make_envs(values["env"], ids, seed=seed, purpose="evaluation", render=render)

    try:
        return make(ids)
    except Refusal:  # a vector env may come in one size only
        return make(range(ids.start, ids.start + values["num_envs"]))

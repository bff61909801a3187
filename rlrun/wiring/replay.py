"""The source of experience from a config, and all that it changes in how a run acts."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch

from rlrun.config.catalog import built_in_options
from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal
from rlrun.core.imports import is_rlruns, resolve
from rlrun.core.interfaces import Envs
from rlrun.core.records import Rollout
from rlrun.core.seeding import stream
from rlrun.core.spec import EnvSpec
from rlrun.envs.pools.interface import EnvPool
from rlrun.envs.spaces.codec import Codec
from rlrun.experience.attempt_envs import AttemptEnvs, SuccessRule, can_ban, info_flag
from rlrun.experience.collector import Collector
from rlrun.experience.dataset import Dataset
from rlrun.experience.frames import image_bytes
from rlrun.experience.hindsight import Hindsight
from rlrun.experience.search import Search, Searcher, SearchReplay
from rlrun.experience.setup import ReplaySetup
from rlrun.experience.source import ExperienceSource
from rlrun.experience.strategies import BufferKeys, Replay, SetupKeys
from rlrun.experience.until_success import UntilSuccess
from rlrun.learning.attributes import ChangedAttributes
from rlrun.policies.agent import Agent
from rlrun.policies.policy import Policy
from rlrun.system.instantiate import instantiate, target_of
from rlrun.training import global_rng
from rlrun.training.evaluation import Evaluator

Values = Mapping[str, Any]
_BUFFER_KEYS = list(inspect.get_annotations(BufferKeys))
_SETUP_KEYS = list(inspect.get_annotations(SetupKeys))
_UNTIL_SUCCESS_KEYS = ["max_attempts", "keep"]
_OF_STORED_RUNS = "only_until_success_bans"  # those from before bans worked under every writer


def build_replay(
    values: Values, codec: Codec, carry_size: int, collectors: Sequence[Collector]
) -> ExperienceSource:
    node = _own_keys(values)
    if values["algo"]["needs"]["data"] == "fresh":
        if is_search(values):
            raise Refusal("A Search needs a replay algorithm, such as algo=dqn.")
        if values["data"] is not None:
            raise Refusal(
                f"data={values['data']} fills a replay buffer, and this algorithm learns from "
                "fresh rollouts. Use algo=bc, or a replay algorithm such as algo=dqn."
            )
        return cast(ExperienceSource, instantiate(node, "replay"))
    buffer = {key: values["replay"][key] for key in _BUFFER_KEYS if key in values["replay"]}
    if buffer.get("priority"):  # any writer may be given one of the keys alone
        buffer["priority"] = _defaults("prioritized")["priority"] | buffer["priority"]
    setup = _setup(values, codec, carry_size, collectors[0])
    if not is_search(values):
        writer: ExperienceSource = instantiate(node | buffer, "replay", setup)
        kind = type(writer)
        is_own, saves_itself = (not is_rlruns(x) for x in (kind, kind.state_dict))
        if is_own and not saves_itself and isinstance(writer, Replay):
            writer.attributes = ChangedAttributes(writer, torch.device("cpu"))
        return writer
    if buffer["capacity"] is None:
        raise Refusal(f"replay._target_={node['_target_']} adds rows, so set replay.capacity.")
    is_inline = values["workers"]["backend"] == "inline"
    return SearchReplay(setup, _searcher(values, codec, collectors), is_inline, **buffer)


def check_replay(config: RunConfig, source: ExperienceSource, evaluator: Evaluator) -> None:
    """The refusals that spare stored runs."""
    if not isinstance(source, Replay):
        return
    node, defaults = config.values["replay"], _defaults("until_success")
    for key, reason in _without_effect(config.values, source).items():
        if f"replay.{key}" in config.user_keys and node[key] != defaults[key]:
            raise Refusal(f"replay.{key} has no effect, because {reason}. Remove it.")
    if isinstance(source, SearchReplay):
        kind = type(source.search)
        if (kind.state_dict is Search.state_dict) != (
            kind.load_state_dict is Search.load_state_dict
        ):
            raise Refusal(f"{kind.__name__} needs both state_dict and load_state_dict, or neither.")
    if isinstance(source, Hindsight) and source.verify:
        with global_rng.restored(), evaluator.source.open(range(1)) as envs:
            source.try_on(envs)
        evaluator.source.finish()


def source_class(values: Values) -> Any:
    found = target_of(values["replay"], "replay")
    if not (isinstance(found, type) and issubclass(found, Search | ExperienceSource)):
        raise Refusal(
            f"replay._target_={values['replay']['_target_']} must subclass rlrun.Search or "
            "rlrun.Replay."
        )
    return found


def is_search(values: Values) -> bool:
    """Whether the writer is the user's own loop, which steps each env by itself."""
    return issubclass(source_class(values), Search)


def env_shares(values: Values, ids: Sequence[int]) -> list[list[int]]:
    """The envs of each pool."""
    return [[one] for one in ids] if is_search(values) else [list(ids)]


def build_collectors(
    values: Values,
    pools: Sequence[EnvPool],
    policy: Policy,
    record_steps: bool,
    generation: int = 0,
) -> list[Collector]:
    collectors, rule = [], _training_rule(values, pools[0].spec)
    for pool in pools:
        pool.record_steps = record_steps or is_search(values) or source_class(values).reads_steps
        rng = stream(values["seed"], "acting", pool.ids[0], generation)
        collectors.append(Collector(_as_attempts(pool, rule, policy), policy, rng))
    return collectors


def worker_collect(
    values: Values, codec: Codec, collectors: Sequence[Collector]
) -> Callable[[int, int], Rollout]:
    """How a remote worker gathers a rollout of some rows, in a run that has made some steps."""
    if is_search(values):
        return _searcher(values, codec, collectors).collect_in_worker
    return collectors[0].collect


def acting_envs(values: Values, pool: EnvPool, policy: Policy) -> Envs:
    """The envs as a trained policy meets them."""
    return _as_attempts(
        pool, _rule(values, pool.spec) if _bans(values, pool.spec) else None, policy
    )


def build_agent(values: Values, policy: Policy, codec: Codec, rng: np.random.Generator) -> Agent:
    condition = _rule(values, codec.spec).condition if _bans(values, codec.spec) else None
    return Agent(policy, codec, rng, condition)


def acts_under_mask(values: Values, spec: EnvSpec) -> bool:
    """Whether the policy is given a mask: the env's, or one that leaves out failed actions."""
    return spec.env_masks or _bans(values, spec)


def _has_attempts(node: Values) -> bool:
    return bool(node.get("info_key") or node.get("condition") or node.get("ban_failed") is True)


def _bans(values: Values, spec: EnvSpec) -> bool:
    node = values["replay"]
    if node.get(_OF_STORED_RUNS):
        with suppress(Refusal):  # a saved policy is loaded without the Search that trained it
            if issubclass(source_class(values), UntilSuccess):
                return bool(node["ban_failed"]) and can_ban(spec)
        return False
    return _has_attempts(node) and bool(node.get("ban_failed")) and can_ban(spec)


def _rule(values: Values, spec: EnvSpec) -> SuccessRule:
    node = values["replay"]
    if name := node.get("condition"):
        condition = resolve(name, "replay.condition")
        if_silent = f"replay.condition={name} only ever returned None."
    else:
        key = node.get("info_key") or _defaults("until_success")["info_key"]
        condition = info_flag(key)
        if_silent = (
            f"Success is read from info[{key!r}], which the env never supplied. Set "
            "replay.info_key to the env's flag, or replay.condition to your own function."
        )
    return SuccessRule(condition, if_silent, _bans(values, spec), node["ban_failed"] == "auto")


def _training_rule(values: Values, spec: EnvSpec) -> SuccessRule | None:
    node = values["replay"]
    is_asked = _has_attempts(node) and not node.get(_OF_STORED_RUNS)
    is_needed = is_asked or _bans(values, spec) or issubclass(source_class(values), UntilSuccess)
    return _rule(values, spec) if is_needed else None


def _as_attempts(pool: EnvPool, rule: SuccessRule | None, policy: Policy) -> Envs:
    if rule is None:
        return pool
    return cast(Envs, AttemptEnvs(pool, rule.condition, policy if rule.bans else None))


def _own_keys(values: Values) -> dict[str, Any]:
    """What the writer is built with. Of the keys that rlrun reads, it gets those it names."""
    node, named = values["replay"], inspect.signature(source_class(values)).parameters.keys()
    optional = {*_SETUP_KEYS, *(_UNTIL_SUCCESS_KEYS if is_search(values) else ())}
    # Defaults that nobody chose must not displace those of the user's class.
    given = named if _has_attempts(node) else set()
    withheld = {*_BUFFER_KEYS, _OF_STORED_RUNS, *(optional - given)} - (
        named & set(_UNTIL_SUCCESS_KEYS)
    )
    return {key: value for key, value in node.items() if key not in withheld}


def _without_effect(values: Values, source: Replay) -> dict[str, str]:
    """Keys that this run would not read, each with the reason."""
    node, setup = values["replay"], source.setup
    unread = node.keys() - _own_keys(values).keys()
    reasons: dict[str, str] = {}
    if not setup.carry_size:
        reasons |= dict.fromkeys(["sequence", "burn_in"], "the model has no memory")
    if node.get("condition") and "info_key" in unread:
        reasons["info_key"] = "replay.condition says what succeeds"
    if not can_ban(setup.spec):
        is_own = not is_rlruns(type(source))  # it may read the flags
        reads_flags = is_own or isinstance(source, UntilSuccess)
        keys = ["ban_failed", *([] if reads_flags else ["info_key", "condition"])]
        reason = "only one agent's Discrete actions can be banned"
        reasons |= {key: reason for key in keys if key in unread and node[key] is not False}
    if isinstance(source, SearchReplay):
        reason = "your Search decides what is stored"
        reasons |= {key: reason for key in _UNTIL_SUCCESS_KEYS if key in unread}
    if not source.gives_rewards:
        reasons["from_callbacks"] = "this writer stores only the steps' own rewards"
    return reasons


def _defaults(option: str) -> dict[str, Any]:
    return dict(built_in_options("replay")[option]["replay"])


def _searcher(values: Values, codec: Codec, collectors: Sequence[Collector]) -> Searcher:
    search = instantiate(_own_keys(values), "replay")
    return Searcher(search, collectors, codec, values["num_envs"], values["total_steps"])


def _setup(values: Values, codec: Codec, carry_size: int, collector: Collector) -> ReplaySetup:
    pool, name = cast(EnvPool, collector.envs), values["data"]
    example = pool.obs[0]
    served = ("gamma", "reward_clip", "batch_size", "updates", "warmup_steps", "rollout_steps")
    return ReplaySetup(
        spec=codec.spec,
        codec=codec,
        policy=collector.policy,
        env_attribute=pool.attribute,
        data=None if name is None else Dataset(name, pool, values["env"]["info_keys"]),
        success=_training_rule(values, codec.spec),
        from_callbacks=values["replay"].get("from_callbacks"),
        observation_bytes=example.nbytes,
        image_bytes=image_bytes(example, codec.spec.obs),
        carry_size=carry_size,
        num_envs=values["num_envs"],
        total_steps=values["total_steps"],
        rng=stream(values["seed"], "replay"),
        **{key: values["algo"][key] for key in served},
    )

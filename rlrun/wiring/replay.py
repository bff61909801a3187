"""The replay strategy, from a config."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, cast

from rlrun.core.errors import Refusal
from rlrun.core.seeding import stream
from rlrun.envs.codec import Codec
from rlrun.experience.collector import Collector
from rlrun.experience.search import Search, SearchReplay
from rlrun.experience.strategies import OnPolicy, ReplaySetup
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

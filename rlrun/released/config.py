"""Configs that an earlier release stored, in today's terms."""

from collections.abc import Mapping
from typing import Any

from rlrun.released.names import current_target

# A stored config that lacks a key gets the default. For these keys the release behaved otherwise.
FORMER_BEHAVIOUR: dict[str, Any] = {
    "env.images": "bytes",
    "env.score": "outer",
    "env.seed_every": 0,
    "env.state.flat": True,
    "eval.num_envs": 10,
    "model.pad_images": False,
    "replay.ban_failed": True,
}


# The file of a user's own option may be gone. These keys tell which built-in file it built on.
_TELLTALES = {
    "algo": {
        "policy_every": "impala_softmax",
        "rho_bar": "common/vtrace",
        "value_clip": "ppo",
        "gae_lambda": "a2c",
        "target_every": "dqn",
        "learn_alpha": "sac",
        "policy_delay": "td3",
        "warmup_steps": "common/off_policy",
        "vf_coef": "common/policy_gradient",
        "grad_clip": "common/optimizer",
    },
    "replay": {"max_attempts": "until_success", "capacity": "uniform"},
    "model": {"memory": "lstm", "cell": "mlp"},
    "critic": {"central": "local"},
    "workers": {"address": "ray", "max_restarts": "process", "backend": "inline"},
}


def parents_of(group: str, values: Mapping[str, Any]) -> list[str]:
    if "init_from" in values:  # which no config of the release has
        return []
    telltales = _TELLTALES.get(group, {})
    return [parent for key, parent in telltales.items() if key in values.get(group, ())][:1]


def with_current_targets(node: Any) -> Any:
    if isinstance(node, list):
        return [with_current_targets(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        name: current_target(value)
        if name == "_target_" and isinstance(value, str)
        else with_current_targets(value)
        for name, value in node.items()
    }

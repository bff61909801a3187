"""Configs that an earlier release stored, in today's terms."""

from typing import Any

from rlrun.released.names import current_target

# A stored config that lacks a key gets the default. For these keys the release behaved otherwise.
FORMER_BEHAVIOUR: dict[str, Any] = {
    "env.images": "bytes",
    "env.reseed": True,
    "env.score": "outer",
    "env.state.flat": True,
    "replay.ban_failed": True,
}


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

"""Objects from config nodes that name a `_target_`."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rlrun.core.errors import Refusal
from rlrun.core.imports import resolve


def target_of(node: Mapping[str, Any], key: str) -> Any:
    if not isinstance(node, Mapping) or not isinstance(node.get("_target_"), str):
        raise Refusal(f"{key} names no class. Set {key}._target_=module.Class.")
    return resolve(node["_target_"], f"{key}._target_")


def instantiate(node: Mapping[str, Any], key: str, *given: Any) -> Any:
    """Calls the target with `given`, and with the node's other keys as keyword arguments."""
    target = target_of(node, key)
    arguments = {name: value for name, value in node.items() if name != "_target_"}
    try:
        inspect.signature(target).bind(*given, **arguments)
    except TypeError as error:
        passed = f", which is passed {len(given)} positional argument(s)," if given else ""
        raise Refusal(
            f"{key}._target_={node['_target_']}{passed} does not fit its config: {error}."
        ) from None
    return target(*given, **arguments)


def factory(node: Mapping[str, Any] | None, key: str) -> Callable[..., Any] | None:
    return None if node is None else partial(instantiate, node, key)

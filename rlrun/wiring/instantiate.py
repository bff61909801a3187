"""Objects from config nodes that name a `_target_`."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rlrun.config.tree import nearest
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
    if not callable(target):
        raise Refusal(f"{key}._target_={node['_target_']} is no class or function.")
    try:
        inspect.signature(target).bind(*given, **arguments)
    except TypeError as error:
        raise _misfit(node, key, target, given, error) from None
    try:
        return target(*given, **arguments)
    except TypeError as error:  # `**rest` has passed a key on to a parent that lacks it
        if _unexpected(error) in arguments:
            raise _misfit(node, key, target, given, error) from None
        raise


def factory(node: Mapping[str, Any] | None, key: str) -> Callable[..., Any] | None:
    return None if node is None else partial(instantiate, node, key)


def _unexpected(error: TypeError) -> str:
    return str(error).partition("unexpected keyword argument '")[2].partition("'")[0]


def _misfit(
    node: Mapping[str, Any], key: str, target: Any, given: tuple[Any, ...], error: TypeError
) -> Refusal:
    passed = f", which is passed {len(given)} positional argument(s)," if given else ""
    said = f"{key}._target_={node['_target_']}{passed} does not fit its config: {error}."
    names = {*inspect.signature(target).parameters, *node} - {_unexpected(error)}
    guess = nearest(_unexpected(error), names)
    return Refusal(f"{said} Did you mean {key}.{guess}?" if guess else said)

"""Refuses an override or a key that an algorithm would accept and then ignore."""

import inspect
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from types import CodeType
from typing import Any

from rlrun.core.errors import Refusal
from rlrun.core.imports import is_rlruns
from rlrun.core.keys import declared
from rlrun.learning.algorithm import Algorithm, attribute_keys
from rlrun.system.instantiate import target_of


def refuse_uncalled_methods(algorithm: Algorithm, built_in: Iterable[type]) -> None:
    """Those that look like an override. `built_in` are all of rlrun's algorithms."""
    own, parents = _classes(algorithm)
    called = _methods(parents) - set(algorithm.never_calls)
    of_any = _methods(parent for kind in built_in for parent in kind.__mro__)
    for name in sorted(_methods(own) - called - {"requires", "provides"}):  # the config calls these
        guesses = get_close_matches(name, called, 1, cutoff=0.85)
        if name in _names_used(own, but_in=name):
            continue
        if name in of_any or guesses or name.startswith("on_"):
            hint = f"Did you mean {guesses[0]}?" if guesses and name not in of_any else ""
            hint = "Hooks belong in an rlrun.Callback." if name.startswith("on_") else hint
            hint = hint or f"Its methods are {', '.join(sorted(called - _methods([Algorithm])))}."
            raise Refusal(
                f"{own[0].__name__}.{name} would have no effect, because {parents[0].__name__} "
                f"never calls it. {hint}"
            )


def refuse_unused_keys(
    algorithm: Algorithm, node: Mapping[str, Any], chosen: Collection[str]
) -> None:
    """`node` is the config's `algo`, and `chosen` are the dotted keys that the user set."""
    unused = algorithm.unused_keys()
    if node["needs"]["data"] == "fresh":
        of_replay = {"updates", "warmup_steps", "batch_size"} - attribute_keys(type(algorithm))
        unused |= dict.fromkeys(of_replay, "this algorithm learns from whole fresh rollouts")
    if node.get("normalize_rewards") and node.get("normalize_values"):
        unused["normalize_values"] = "algo.normalize_rewards is true, and sets the critic's units"
    if "adam_betas" in node and not _takes_betas(node["optimizer"]):
        unused["adam_betas"] = "algo.optimizer has no betas, or sets its own"
    used = _names_used(_classes(algorithm)[0])
    for name, reason in unused.items():
        if f"algo.{name}" in chosen and node.get(name) is not None and name not in used:
            raise Refusal(f"algo.{name} would have no effect, because {reason}.")


def refuse_overruled_defaults(
    algorithm: Algorithm, node: Mapping[str, Any], chosen: Collection[str]
) -> None:
    """A class attribute is only a default, and the config has a value for each parent's key."""
    own, parents = _classes(algorithm)
    for name in declared(parents[0]).keys() & node.keys():
        value = next((vars(kind)[name] for kind in own if name in vars(kind)), node[name])
        is_default = isinstance(value, int | float | str | None)
        if is_default and value != node[name] and f"algo.{name}" not in chosen:
            raise Refusal(
                f"{own[0].__name__}.{name} = {value!r} would have no effect, because the config "
                f"has algo.{name}={node[name]}. Set algo.{name} instead."
            )


def _takes_betas(optimizer: str | Mapping[str, Any]) -> bool:
    if isinstance(optimizer, str):
        return optimizer != "rmsprop"
    parameters = inspect.signature(target_of(optimizer, "algo.optimizer")).parameters
    return "betas" in parameters and "betas" not in optimizer


def _classes(algorithm: Algorithm) -> tuple[list[type], list[type]]:
    """The user's, and rlrun's."""
    kinds = type(algorithm).__mro__
    ours = [kind for kind in kinds if is_rlruns(kind)]
    return [kind for kind in kinds if kind not in ours], ours


def _methods(kinds: Iterable[type]) -> set[str]:
    members = [member for kind in kinds for member in vars(kind).items()]
    return {name for name, x in members if inspect.isroutine(x) and not name.startswith("_")}


def _names_used(kinds: Iterable[type], but_in: str = "") -> set[str]:
    members = [x for kind in kinds for name, x in vars(kind).items() if name != but_in]
    functions = [inspect.unwrap(getattr(member, "fget", member)) for member in members]
    return {name for x in functions if inspect.isfunction(x) for name in _names_in(x.__code__)}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant

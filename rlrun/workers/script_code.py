"""Envs and callbacks that live in the user's script or notebook, which a worker cannot import."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import cloudpickle
import gymnasium

from rlrun.core.interfaces import Actor
from rlrun.workers.pool import MakeActor


def with_script_code(make_actor: MakeActor, user_modules: Sequence[str]) -> MakeActor:
    """Makes the worker first take on the script's classes, functions and registered envs."""
    members = vars(sys.modules["__main__"]) if "__main__" in user_modules else {}
    definitions = {name: value for name, value in members.items() if _can_travel(value)}
    specs = {
        name: spec for name, spec in gymnasium.registry.items() if _can_travel(spec.entry_point)
    }
    if not definitions and not specs:
        return make_actor
    return partial(_define_then_make, definitions, specs, make_actor)


def _can_travel(value: Any) -> bool:
    if not callable(value) or getattr(value, "__module__", None) != "__main__":
        return False
    try:
        cloudpickle.dumps(value)
    except Exception:  # it holds an open file, say; the run may well not use it
        return False
    return True


def _define_then_make(
    definitions: dict[str, Any],
    specs: dict[str, Any],
    make_actor: MakeActor,
    ids: list[int],
    generation: int,
) -> Actor:
    vars(sys.modules["__main__"]).update(definitions)
    gymnasium.registry.update(specs)
    return make_actor(ids, generation)

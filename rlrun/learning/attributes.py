"""Lets checkpoints keep what an object has changed about itself, such as an adaptive weight."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from rlrun.core.errors import Refusal
from rlrun.core.imports import is_rlruns
from rlrun.core.records import State
from rlrun.learning.algorithm import Algorithm
from rlrun.learning.packing import CannotRestore, Packer, attributes_of, digest, is_part_of_the_run

log = logging.getLogger("rlrun")


class ChangedAttributes:
    """The attributes that differ from what they were when this was made.

    One that has changed and cannot be saved does not stop the run, but a resume is then refused.
    A class lists those that a resume may do without in `not_saved`.
    """

    def __init__(self, owner: Any, device: torch.device) -> None:
        self._owner, self._packer = owner, Packer(owner, device)
        self._warned: set[str] = set()
        initial = {name: self._packer.pack(x, name) for name, x in self._attributes().items()}
        self._packer.start()
        self._digests = {name: digest(tree) for name, tree in initial.items()}
        self._numbers = {name: _if_number(tree) for name, tree in initial.items()}

    def state_dict(self) -> State:
        state = {}
        for name, value in self._attributes().items():
            try:
                tree = self._packer.pack(value, name)
            except (CannotRestore, RecursionError) as fault:
                if is_part_of_the_run(value) or self._saves_the_rest_itself():
                    continue
                kind = str(fault) if isinstance(fault, CannotRestore) else type(value).__name__
                tree = ["lost", kind, type(self._owner).__name__]
                if name not in self._warned:
                    self._warned.add(name)
                    log.warning(_cannot_resume(name, *tree[1:]))
            if digest(tree) != self._digests.get(name):
                state[name] = {"value": tree, "initial": self._numbers.get(name)}
        return state

    def load_state_dict(self, state: State) -> None:
        for name, entry in state.items():
            # A key that the resume has set to another number starts from there.
            if name in _not_saved(self._owner) or self._numbers.get(name) not in (
                None,
                entry["initial"],
            ):
                continue
            try:
                setattr(self._owner, name, self._packer.unpack(entry["value"]))
            except CannotRestore as fault:
                raise Refusal(
                    _cannot_resume(name, str(fault), type(self._owner).__name__)
                ) from None

    def _attributes(self) -> dict[str, Any]:
        left_out = _not_saved(self._owner)
        return {name: x for name, x in attributes_of(self._owner).items() if name not in left_out}

    def _saves_the_rest_itself(self) -> bool:
        return False


class AlgorithmAttributes(ChangedAttributes):
    """A scheduled key counts as changed once a number or another schedule has replaced its own."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._schedules = dict(algorithm.schedules)
        super().__init__(algorithm, algorithm.device)
        self._numbers |= {name: one.start for name, one in self._schedules.items()}

    def _attributes(self) -> dict[str, Any]:
        attributes = super()._attributes()
        for name, schedule in self._owner.schedules.items():
            if replace(schedule, since=(0, 0)) == self._schedules.get(name):
                attributes.pop(name, None)
            else:
                attributes[name] = schedule if schedule.moves else schedule.start
        return attributes

    def _saves_the_rest_itself(self) -> bool:
        return not is_rlruns(type(self._owner).state_dict)


def require_resumable(state: Any, owners: Iterable[object]) -> None:
    """Refuses, before anything is loaded, a state from which a changed attribute is missing."""
    excused = {(type(owner).__name__, name) for owner in owners for name in _not_saved(owner)}
    nodes = [state]
    for node in nodes:
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            is_entry = isinstance(child, dict) and child.keys() == {"value", "initial"}
            if is_entry and isinstance(tree := child["value"], list) and tree[:1] == ["lost"]:
                if (tree[2], name) not in excused:
                    raise Refusal(_cannot_resume(str(name), *tree[1:]))
            elif isinstance(child, dict | list) and not is_entry:
                nodes.append(child)


def _not_saved(owner: object) -> set[str]:
    return {name for kind in type(owner).__mro__ for name in vars(kind).get("not_saved", ())}


def _cannot_resume(name: str, kind: str, owner: str) -> str:
    return (
        f"This run cannot be resumed: {owner}.{name} has changed, and a checkpoint cannot bring "
        f"back its {kind}. In a new run, save it through {owner}'s state_dict and load_state_dict. "
        f'If a resume can do without it, give {owner} the attribute not_saved = ("{name}",).'
    )


def _if_number(value: Any) -> float | None:
    return value if isinstance(value, int | float) and value == value else None

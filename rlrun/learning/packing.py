"""Python values as trees that a checkpoint can hold, and back. Nothing is ever unpickled.

A tree is None, a number, text, an array, or a list `[kind, content, ...]`. An object that was there
at the start is `["at", path, tree]`. It is restored into the one that a fresh start has at that
path, so whatever else refers to it sees the change. With no tree, it has not changed.
"""

import dataclasses
import hashlib
import inspect
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.core.imports import is_rlruns
from rlrun.learning import packed_leaves as leaves
from rlrun.system.secrets import redact
from rlrun.system.user_code import is_users

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_MAPPINGS: dict[str, Any] = {
    kind.__name__: kind for kind in (dict, Counter, OrderedDict, defaultdict)
}
_FACTORIES: dict[Any, Any] = {
    kind.__name__: kind for kind in (int, float, bool, str, list, set, dict, Counter)
}
_SHARED = (list, dict, set, deque, np.ndarray, Tensor, *leaves.GENERATORS)  # as class attributes
_PLAIN_BASES = ("abc", "typing", "rlrun.callbacks.callback")  # they add no hidden state


class CannotRestore(Exception):
    """Its text is the name of the type at fault."""


class Packer:
    """What it packs before `start` is what it later takes to have been there at the start."""

    def __init__(self, owner: Any, device: torch.device) -> None:
        self._device, self._has_started = device, False
        self._at: dict[str, Any] = {"": owner}
        self._paths = {id(owner): ""}
        self._fingerprints: dict[str, bytes] = {}
        self._texts: dict[tuple[str | None, str], str] = {}
        self._open = {id(owner)}  # what is being packed, to which a part may refer back

    def start(self) -> None:
        self._has_started = True

    def pack(self, value: Any, path: str) -> Any:
        """Raises CannotRestore if `unpack` would."""
        is_secret = type(value) is str and redact(value) != value
        if value is None or (type(value) in (bool, int, float, str) and not is_secret):
            return value
        if not self._has_started:
            self._at[path] = value
            self._paths.setdefault(id(value), path)
        home = self._paths.get(id(value))
        if home is None and _needs_a_home(value) and type(self._at.get(path)) is type(value):
            home = path  # it has replaced one of its kind
        if home is None and (_needs_a_home(value) or id(value) in self._open):
            raise CannotRestore(type(value).__name__)
        if id(value) in self._open:
            return ["at", home]
        self._open.add(id(value))
        try:
            is_leaf = leaves.is_leaf(value)
            tree = leaves.pack_leaf(value) if is_leaf else self._pack_parts(value, path, home)
        finally:
            self._open.remove(id(value))
        return tree if home is None else ["at", home, *([] if tree is None else [tree])]

    def unpack(self, tree: Any, into: Any = None) -> Any:
        if not isinstance(tree, list) or tree[0] in leaves.KINDS:
            return leaves.copied(leaves.unpack_leaf(tree, self._device), into)
        kind, content, *more = tree
        if kind == "at":
            if not more and content not in self._at:
                raise CannotRestore(content)
            return self.unpack(more[0], self._at.get(content)) if more else self._at[content]
        if kind in _SEQUENCES:
            return _refilled(into, _SEQUENCES[kind]([self.unpack(x) for x in content], *more))
        if kind == "generator":
            return leaves.generator_in(self.unpack(content), into)
        if kind == "member":
            return _class_at(more[0], lambda found: issubclass(found, Enum))[content]
        if kind == "namedtuple":
            found = _class_at(more[0], lambda found: issubclass(found, tuple))
            return tuple.__new__(found, [self.unpack(item) for item in content])
        if kind == "lost":
            raise CannotRestore(content)
        return self._unpack_mapping(kind, dict(map(self.unpack, content)), more, into)

    def _pack_parts(self, value: Any, path: str, home: str | None) -> Any:
        kind, name = type(value), type(value).__name__

        def items() -> list[Any]:
            return [self.pack(item, f"{path}/{place}") for place, item in enumerate(value)]

        def pairs(mapping: Mapping[Any, Any]) -> list[Any]:
            return [
                ["tuple", [self.pack(key, f"{path}:{place}"), self.pack(x, f"{path}/{key}")]]
                for place, (key, x) in enumerate(mapping.items())
            ]

        if _SEQUENCES.get(name) is kind:
            return [name, items(), *([value.maxlen] if kind is deque else [])]
        if _MAPPINGS.get(name) is kind:
            return [name, pairs(value), *([_factory_name(value)] if kind is defaultdict else [])]
        if isinstance(value, leaves.GENERATORS):
            return ["generator", self.pack(leaves.generator_state(value), f"{path}/")]
        if _has_state_dict(value):
            return ["state_dict", pairs(value.state_dict()), name]
        if isinstance(value, Enum):
            return ["member", value.name, _address(kind)]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["namedtuple", items(), _address(kind)]
        if home is not None and (is_part_of_the_run(value) or _is_rlruns_constant(kind)):
            return None
        if _is_record(kind):
            if home is None:
                _class_at(_address(kind), _is_record)
            return ["object", pairs(self._without_first_text(value, home)), _address(kind)]
        fingerprint = b"" if home is None else _fingerprint(value)
        if home is None or self._fingerprints.setdefault(home, fingerprint) != fingerprint:
            raise CannotRestore("secret" if kind is str else name)
        return None

    def _without_first_text(self, value: Any, home: str | None) -> dict[str, Any]:
        """A helper's attributes. Text that it has had from the start may be a password."""
        attributes = attributes_of(value)
        if not self._has_started:
            self._texts |= {(home, name): x for name, x in attributes.items() if type(x) is str}
        return {
            name: x
            for name, x in attributes.items()
            if type(x) is not str or self._texts.get((home, name)) != x
        }

    def _unpack_mapping(self, kind: str, items: dict[Any, Any], more: list[Any], into: Any) -> Any:
        if _has_state_dict(into):
            into.load_state_dict(items)
            return into
        if kind == "object":
            if more[0] == _address(SimpleNamespace) and into is None:
                into = SimpleNamespace()
            is_there = _address(type(into)) == more[0]
            made = into if is_there else object.__new__(_class_at(more[0], _is_record))
            for name, value in items.items():
                object.__setattr__(made, name, value)
            return made
        if kind == "state_dict" or (more == ["own"] and type(into) is not defaultdict):
            raise CannotRestore(more[0] if kind == "state_dict" else kind)
        made = defaultdict(_FACTORIES.get(more[0]), items) if more else _MAPPINGS[kind](items)
        return _refilled(into, made)


def is_part_of_the_run(value: Any) -> bool:
    """Such as the `Run` or its policy, which see to their own state."""
    kinds = type(value).__mro__
    return any(is_rlruns(x) for x in kinds) and not _is_record(kinds[0])


def attributes_of(value: Any) -> dict[str, Any]:
    """Its own, and the containers that it shares with a class of the user's."""
    found = {}
    for kind in reversed(type(value).__mro__):
        shared = _SHARED if _is_users_module(kind.__module__) else ()
        for name, member in vars(kind).items():
            is_slot = inspect.ismemberdescriptor(member) and hasattr(value, name)
            if (is_slot or isinstance(member, shared)) and not name.startswith("__"):
                found[name] = getattr(value, name)
    return found | getattr(value, "__dict__", {})


def digest(packed: Any) -> bytes:
    total = hashlib.sha256()

    def add(node: Any) -> None:
        if isinstance(node, list):
            total.update(b"[%d" % len(node))
            for item in node:
                add(item)
        elif isinstance(node, np.ndarray):
            total.update(f"{node.dtype}{node.shape}".encode() + node.tobytes())
        else:
            total.update(f"{node!r},".encode(errors="replace"))

    add(packed)
    return total.digest()


def _needs_a_home(value: Any) -> bool:
    """Whether it can only be restored into an object that exists."""
    if type(value) is defaultdict:
        return _factory_name(value) == "own"
    return _has_state_dict(value) or isinstance(value, nn.Parameter)


def _factory_name(table: defaultdict[Any, Any]) -> str | None:
    known = {None: None} | {kind: name for name, kind in _FACTORIES.items()}
    return known.get(table.default_factory, "own")


def _refilled(into: Any, made: Any) -> Any:
    if type(into) is not type(made) or isinstance(made, tuple | frozenset):
        return made
    into.clear()
    (into.extend if isinstance(made, list | deque) else into.update)(made)
    return into


def _has_state_dict(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")


def _is_record(kind: type) -> bool:
    """Whether its attributes are all that there is to it, and it is safe to make from them."""
    modules = {base.__module__ for base in kind.__mro__[:-1]} - {*_PLAIN_BASES}
    is_ours = kind.__module__.startswith("rlrun.core.") and dataclasses.is_dataclass(kind)
    return (
        kind is SimpleNamespace
        or is_ours
        or (bool(modules) and all(map(_is_users_module, modules)))
    )


def _is_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or (file is not None and is_users(file))


def _is_rlruns_constant(kind: Any) -> bool:
    is_ours = is_rlruns(kind) and dataclasses.is_dataclass(kind)
    return is_ours and bool(kind.__dataclass_params__.frozen)


def _address(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_at(address: str, fits: Callable[[type], bool]) -> Any:
    """A checkpoint may come from anyone, so nothing is imported for it."""
    module, _, path = address.partition(":")
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    if not (isinstance(found, type) and fits(found)):
        raise CannotRestore(path)
    return found


def _fingerprint(value: Any) -> bytes:
    """What cannot be pickled, such as an open file, is a resource and has no state to compare."""
    if inspect.isgenerator(value):
        return inspect.getgeneratorstate(value).encode()
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # pickling runs the value's own code
        return b""

"""`run.envs.call` and `run.envs.set`, and the journal by which a resumed run repeats them."""

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from rlrun.core.errors import RunError
from rlrun.envs.calling import nearest
from rlrun.envs.layers import holder_of_envs, layers

MOST_CHANGES = 10_000
log = logging.getLogger("rlrun")


class Change(NamedTuple):
    number: int
    clock: int  # the pool's, when it was made
    is_set: bool
    name: str
    args: list[Any]
    kwargs: dict[str, Any]

    def apply(self, env: Any) -> list[Any]:
        """One result for each env: a vector env may hold several."""
        args, kwargs = deepcopy((self.args, self.kwargs))
        if (inner := holder_of_envs(env, self.name)) is not None:
            if self.is_set:
                inner.set_attr(self.name, [deepcopy(args[0]) for _ in range(inner.num_envs)])
                return []
            return list(inner.call(self.name, *args, **kwargs))
        owner = _owner(env, self.name)
        if self.is_set:
            setattr(owner, self.name, args[0])
            return []
        found = getattr(owner, self.name)
        if not callable(found) and (args or kwargs):
            raise RunError(f"run.envs.call: the env's {self.name!r} is no method. Use set.")
        return [found(*args, **kwargs) if callable(found) else found]


class ChangeLog:
    def __init__(self, envs: Sequence[Any]) -> None:
        self._envs = envs
        self._changes: list[Change] = []
        self._made = 0
        self._owed: list[list[Change]] = [[] for _ in envs]  # loaded and not yet repeated
        self._warned = False

    def make(self, clock: int, is_set: bool, name: str, args: Any, kwargs: Any) -> list[Any]:
        change = Change(self._made, clock, is_set, name, list(args), dict(kwargs))
        results = [result for env in self._envs for result in change.apply(env)]
        self._made += 1
        if is_storable([change.args, change.kwargs]):
            self._changes.append(deepcopy(change))
        if len(self._changes) > MOST_CHANGES:
            self._shorten()
        return results

    def state(self, clock: int) -> list[Any]:
        return [list(one._replace(clock=one.clock - clock)) for one in self._changes]

    def load(self, state: Sequence[Any], clock: int) -> None:
        """These envs have had the changes that were made before loading, as `on_setup`'s are."""
        self._changes = [Change(row[0], row[1] + clock, *row[2:]) for row in state]
        owed = [change for change in reversed(self._changes) if change.number >= self._made]
        self._owed = [owed.copy() for _ in self._envs]
        self._made = max([self._made, *(change.number + 1 for change in owed)])

    def repeat(self, index: int, until: float) -> None:
        """Gives one env the loaded changes that were made up to this reading of the clock."""
        owed = self._owed[index]
        while owed and owed[-1].clock <= until:
            owed.pop().apply(self._envs[index])

    def _shorten(self) -> None:
        latest = {one.name if one.is_set else one.number: one for one in self._changes}
        self._changes = sorted(latest.values(), key=lambda change: change.number)
        if len(self._changes) > MOST_CHANGES // 2:
            calls = [change.number for change in self._changes if not change.is_set]
            dropped = set(calls[: -MOST_CHANGES // 2])
            self._changes = [change for change in self._changes if change.number not in dropped]
            if not self._warned:
                self._warned = True
                log.warning(
                    f"run.envs: a resumed run repeats only the last {MOST_CHANGES // 2:,} calls."
                )


def _owner(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute itself; some wrappers only hand it on."""
    stack = layers(env)
    owners = [layer for layer in stack if name in vars(layer) or hasattr(type(layer), name)]
    owners = owners or [layer for layer in reversed(stack) if hasattr(layer, name)]
    if not owners:
        names = [known for layer in stack for known in dir(layer) if known[:1] != "_"]
        raise RunError(
            f"run.envs: neither {type(stack[-1]).__name__} nor a wrapper of it has {name!r}."
            + nearest(name, names)
        )
    return owners[0]


def is_storable(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_storable(part) for key, part in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_storable, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, str | int | float)

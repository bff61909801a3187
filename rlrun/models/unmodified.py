"""Whether modules are still exactly the built-in ones, which every fast path must ask first."""

from collections.abc import Iterable
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from rlrun.core.torch_private import hook_tables, member_tables


def overrides_nothing(own: type, parent: type) -> bool:
    """True for `parent`, and for a subclass that only adds to it or builds it differently."""
    # torch.compile warns about any cache that it meets.
    decide = _overrides_nothing.__wrapped__ if torch.compiler.is_compiling() else _overrides_nothing
    return own is parent or decide(own, parent)


@cache
def _overrides_nothing(own: type, parent: type) -> bool:
    between = [kind for kind in own.__mro__ if kind not in parent.__mro__]
    names = [name for kind in between for name in vars(kind) if name != "__init__"]
    return issubclass(own, parent) and not any(callable(getattr(parent, x, None)) for x in names)


def is_exactly(module: nn.Module, kind: type) -> bool:
    """It computes what `kind` does: no override, hook or parametrization changes it."""
    return (
        overrides_nothing(type(module), kind)
        and not any(hook_tables(module))
        and "forward" not in vars(module)
        and (type(module) is kind or not is_parametrized(module))
    )


def is_built_in(module: nn.Module) -> bool:
    """It is exactly the class of `rlrun.models` that it derives from, with no method replaced."""
    kind = next(x for x in type(module).__mro__ if x.__module__.startswith("rlrun.models."))
    is_patched = any(callable(getattr(kind, name, None)) for name in vars(module))
    return is_exactly(module, kind) and not is_patched


class Watch:
    """Notices a hook, child or parameter that comes or goes, in a few microseconds.

    With `attributes`, it also notices a new attribute of a module, such as a method.
    """

    def __init__(
        self,
        modules: Iterable[nn.Module],
        *,
        parameters: bool = True,
        attributes: bool = False,
    ) -> None:
        modules, tables = list(modules), list[dict[Any, Any]]()
        for module in modules:
            children, weights = member_tables(module)
            tables += [children, *hook_tables(module), *([weights] if parameters else [])]
        distinct = {id(table): table for table in tables}.values()
        self._empty = [table for table in distinct if not table]
        self._filled = [dict.values(table) for table in distinct if table]
        self._seen = list(chain.from_iterable(self._filled))  # held, so that no id is used again
        self._ids = list(map(id, self._seen))
        self._attributes = list(map(vars, modules)) if attributes else []
        self._count = sum(map(len, self._attributes))

    def changed(self) -> bool:
        return (
            any(self._empty)
            or self._ids != list(map(id, chain.from_iterable(self._filled)))
            or self._count != sum(map(len, self._attributes))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy belongs to other modules, and has yet to look at them."""
        return _Unset, ()


class _Unset(Watch):
    def __init__(self) -> None:
        pass

    def changed(self) -> bool:
        return True


UNSET: Watch = _Unset()

"""The keys that the chosen options have, and what to say about any other. It imports no part."""

from collections.abc import Sequence
from typing import Any

from rlrun.config.catalog import GROUPS, Catalog, Layer, built_in_options, is_in_a_built_in_file
from rlrun.config.tree import (
    ABSENT,
    Key,
    Tree,
    dotted,
    is_index,
    leaves,
    lookup,
    merged,
    mirrored,
    nearest,
)
from rlrun.core.errors import Refusal


def is_part(section: Key) -> bool:
    """Whether the section's class is handed the keys beside it, and declares them."""
    return section in (("algo",), ("replay",)) or (len(section) == 2 and section[0] == "callbacks")


class KeySchema:
    def __init__(self, catalog: Catalog, chosen: dict[str, str], options: Sequence[Layer]) -> None:
        self.catalog, self.chosen, self._options = catalog, chosen, options
        self.values = merged([{"callbacks": {}}, *(layer.values for layer in options)])
        self.values.pop("hydra", None)
        self.built_in = merged(layer.values for layer in options if layer.built_in)
        # A section that starts empty takes any key, and so do a class's arguments.
        self.free = {
            key if value == {} else key[:-1]
            for layer in options
            for key, value in layer.settings()
            if (value == {} and layer.built_in) or (key[-1] == "_target_" and len(key) > 2)
        }
        self.free = {key for key in self.free if not is_part(key)}
        self._own: set[Key] = set()  # parts whose class is the user's, which take any key too

    def take_classes(self, settings: list[tuple[Key, Any]]) -> None:
        for key, target in dict([*leaves(self.values), *settings]).items():
            is_class = key[-1] == "_target_" and is_part(key[:-1])
            if is_class and target != lookup(self.built_in, key):
                self._own.add(key[:-1])

    def is_free(self, key: Key) -> bool:
        return any(key[:length] in self.free for length in range(len(key)))

    def is_argument(self, values: Tree, key: Key) -> bool:
        """Whether the value goes to the user's code, and rlrun itself does not read it."""
        if key[-1] == "_target_":
            return False
        if mirrored(key)[:2] in (("env", "kwargs"), ("env", "preprocessing")):
            return True
        for length in range(len(key) - 1, 0, -1):
            if lookup(values, (*key[:length], "_target_")) is not ABSENT:
                return (
                    not is_part(key[:length]) or lookup(self.built_in, key[: length + 1]) is ABSENT
                )
        return key[:3] == ("hydra", "job", "env_set")

    def accepts(self, key: Key, value: Any, so_far: Tree) -> bool:
        for length in range(1, len(key)):
            if isinstance(node := lookup(so_far, key[:length]), list):
                return is_index(node, key[length])
        return self._has(key, value, self.values)

    def check_own_options(self) -> None:
        """The user's option files may bring any key that a built-in option has, but no typo."""
        for layer in self._options:
            for key, value in [] if layer.built_in else layer.settings():
                if not (self._has(key, value, self.built_in) or self.owners(key)):
                    raise Refusal(
                        f"{layer.where(key)}There is no key {dotted(key)}. "
                        f"Did you mean {_guess(key, self.built_in)}? A file that sets keys "
                        "outside its group starts with `# @package _global_`."
                    )

    def owners(self, key: Key) -> list[str]:
        """The built-in options that have a key which the chosen ones lack."""
        group = key[0]
        if group not in GROUPS or group == "env" or len(key) < 2:
            return []
        if group == "callbacks" and len(key) == 2:
            return [key[1]] if key[1] in self.catalog.options(group) else []
        if len(key) > 2 and group != "callbacks" and lookup(self.values, key[:2]) is ABSENT:
            key = key[:2]  # which may hold a class, with any arguments
        if not is_in_a_built_in_file(str(key[1])):  # composing every option takes a second
            return []
        options = built_in_options(group).items()
        return [option for option, values in options if lookup(values, key) is not ABSENT]

    def choice(self, key: Key) -> str:
        group = key[0]
        return f"{group}={self.chosen[group]}" if group in self.chosen else "the list of callbacks"

    def refusal(self, key: Key, where: str = "") -> Refusal:
        return Refusal(where + self._explain(key))

    def _has(self, key: Key, value: Any, offered: Tree) -> bool:
        if key[:1] in self._own or key[:2] in self._own or self.is_free(key):
            return True
        node = lookup(offered, key)
        if isinstance(node, dict) and node and key not in self.free:
            return value == {} or (value is None and key[0] == "callbacks")
        if node is not ABSENT:
            return True
        if len(key) == 3 and lookup(offered, key[:2]) is None and self.owners(key):
            return True  # a section that this option leaves null, such as replay.priority
        # A value may give way to a class and its arguments. Its declaration has the last word.
        parents = (lookup(offered, key[:length], {}) for length in range(2, len(key)))
        return any(not isinstance(parent, dict) for parent in parents) and (
            key[-1] == "_target_" or not self.owners(key)
        )

    def _explain(self, key: Key) -> str:
        name, group = dotted(key), key[0]
        if isinstance(section := lookup(self.values, key), dict):
            example = f"{name}.{next(iter(section), 'KEY')}"
            return f"{name} is a section, not a value. Set a key such as {example}."
        if group == "callbacks" and key[1] not in self.values["callbacks"]:
            if guess := nearest(str(key[1]), self.catalog.options("callbacks")):
                return f"{name} is set, but the run has no {key[1]}. Add callbacks=[{guess}]."
            return f"{name} needs a class. Add +callbacks.{key[1]}._target_=module.Class."
        if group in self.chosen and (owners := self.owners(key)):
            choices = " or ".join(owners)
            return f"{self.choice(key)} has no {name}. Remove it, or choose {group}={choices}."
        return f"There is no key {name}. Did you mean {_guess(key, self.values)}?"


def _guess(key: Key, values: Tree) -> str | None:
    known = [dotted(other) for other, _ in leaves(values)]
    known += [*GROUPS, "recipe", "tuned"] if len(key) == 1 else []
    if same_end := [other for other in known if other.endswith(f".{key[-1]}")]:
        return same_end[0]
    if key[0] == "env" and len(key) == 2 and not nearest(dotted(key), known, cutoff=0.8):
        return f"env.kwargs.{key[1]}"
    return nearest(dotted(key), known, cutoff=0)

"""Laying presets, recipes and typed values over the chosen options: set, drop or refuse."""

import copy
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from rlrun.config.catalog import Catalog, Layer
from rlrun.config.schema import OPEN_KEYS, SCHEMA, in_schema
from rlrun.config.tree import ABSENT, Key, Tree, assign, dotted, is_index, leaves, lookup, nearest
from rlrun.config.unknown_keys import UnknownKeys
from rlrun.core.errors import Refusal
from rlrun.released.config import FORMER_BEHAVIOUR

# These make an option what it is, so they never outlive it.
IDENTITY = {
    ("model", "cell"),
    ("model", "images"),
    ("critic", "central"),
    ("algo", "_target_"),
    ("replay", "_target_"),
    ("replay", "priority"),
    ("workers", "backend"),
}


def typed_values(word: Override) -> list[tuple[Key, Any]]:
    key = tuple(word.key_or_group.split("."))
    return list(leaves({key[-1]: word.value()}, key[:-1]))


class Merge:
    """Grows one config, and remembers which file set each value."""

    def __init__(self, catalog: Catalog, chosen: dict[str, str], options: Sequence[Layer]) -> None:
        self.catalog, self.chosen = catalog, chosen
        self.values: Tree = {"callbacks": {}}
        self.sources: dict[Key, Layer] = {}
        self.dropped: dict[tuple[str, str], list[str]] = {}  # keys, by source and reason
        for layer in options:
            for key, value in leaves(layer.values):
                if key[0] != "hydra":
                    self._set(key, value, layer)
        self.offered = copy.deepcopy(self.values)
        self.built_in = {
            key for layer in options if layer.built_in for key, _ in leaves(layer.values)
        }
        self.own: set[Key] = set()  # nodes that hold the user's class, and so take any key

    def apply(
        self, files: Sequence[tuple[Layer, set[str]]], edits: Sequence[Override]
    ) -> list[str]:
        """`files` come with the groups in which the user replaced their choice. Gives notices."""
        typed = Layer(None, {})
        pending = []
        for layer, replaced in files:
            for key, value in leaves(layer.values):
                if key[0] != "hydra" and not self._drop_replaced(key, layer, replaced):
                    pending.append((key, value, layer, key[0] in replaced))
        settings = [pair for word in edits if not word.is_delete() for pair in typed_values(word)]
        self._find_own_nodes([*((key, value) for key, value, _, _ in pending), *settings])
        self._check_own_options()
        unknown = UnknownKeys(self.catalog, self.chosen, self.offered)
        for layer, replaced in files:
            if layer.complete:
                self._prepare_for_record(layer, replaced)
        for key, value, layer, was_replaced in pending:
            if key == ("replay", "n_step") and layer.built_in and self._replay_leaves_gaps():
                self._drop(key, layer, "the chosen replay strategy cannot sum over")
            elif self._accepts(key, value):
                self._set(key, value, layer)
            elif (was_replaced and not self._is_typo(key, layer)) or unknown.has_owner(key):
                self._drop(key, layer, f"{self._choice(key)} does not have")
            else:
                raise unknown.refusal(key, layer.where(key))
        for key, value in settings:
            if not self._accepts(key, value):
                raise unknown.refusal(key)
        for key, value in settings:  # a class brings its own arguments, not its predecessor's
            is_class = key[-1] == "_target_" and dotted(key[:2]) in OPEN_KEYS and key[0] != "env"
            if is_class and lookup(self.values, key) != value:
                assign(self.values, key[:-1], None)
        for word in edits:
            if word.is_delete():
                self._delete(tuple(word.key_or_group.split(".")))
            else:
                for key, value in typed_values(word):
                    self._set(key, value, typed)
        return [
            f"Dropped {_some(keys)} of {source}, which {reason}."
            for (source, reason), keys in self.dropped.items()
        ]

    def where(self, key: Key) -> str:
        """The file and line of the value at `key`, if it is the user's."""
        layer = self.sources.get(key)
        return layer.where(key) if layer and not layer.built_in else ""

    def _set(self, key: Key, value: Any, layer: Layer) -> None:
        if value is None and key[0] == "callbacks" and len(key) == 2:
            return  # a heading with nothing below it
        assign(self.values, key, copy.deepcopy(value))
        self.sources[key] = layer

    def _drop(self, key: Key, layer: Layer, reason: str) -> None:
        source = layer.path.name if layer.path else "the run"
        if layer.path and layer.built_in:
            source = layer.path.relative_to(self.catalog.folders[-1]).as_posix()
        self.dropped.setdefault((source, reason), []).append(dotted(key))

    def _drop_replaced(self, key: Key, layer: Layer, replaced: set[str]) -> bool:
        group = key[0]
        if group not in replaced or len(key) < 2:
            return False
        if group == "callbacks":
            drop = key[1] not in self.offered["callbacks"]
            reason = "the new list of callbacks leaves out"
        else:
            drop = key[:2] in IDENTITY or (group in ("algo", "env") and group in layer.choices)
            reason = f"{self._choice(key)} replaces"
        if drop:
            self._drop(key, layer, reason)
        return drop

    def _find_own_nodes(self, settings: list[tuple[Key, Any]]) -> None:
        for key, target in dict([*leaves(self.offered), *settings]).items():
            is_node = key[:-1] in (("algo",), ("replay",)) or (key[0], len(key)) == ("callbacks", 3)
            if is_node and key[-1] == "_target_":
                inherited = target == lookup(self.offered, key)
                is_rlruns = str(target).startswith("rlrun.")
                if is_rlruns and not inherited and len(key) == 2 and key in self.built_in:
                    self._refuse_class_of_other_option(key[0], target)
                if not (inherited and is_rlruns):
                    self.own.add(key[:-1])

    def _refuse_class_of_other_option(self, group: str, target: str) -> None:
        """It would be handed the chosen option's keys."""
        for option, values in self.catalog.values_of_options(group):
            if lookup(values, (group, "_target_")) == target and option != self.chosen[group]:
                raise Refusal(
                    f"{group}._target_={target} does not belong to {self._choice((group,))}. "
                    f"Choose {group}={option}."
                )

    def _check_own_options(self) -> None:
        """The user's option files may bring any key that rlrun knows, but no typo."""
        for key, layer in self.sources.items():
            is_known = (
                key in self.built_in
                or in_schema(key)
                or key[-1] == "_target_"
                or self._is_open(key)
            )
            if layer.path and not layer.built_in and not is_known:
                guess = nearest(dotted(key), SCHEMA, cutoff=0)
                raise Refusal(
                    f"{layer.where(key)}There is no key {dotted(key)}. Did you mean {guess}? "
                    "A file that sets keys outside its group starts with `# @package _global_`."
                )

    def _prepare_for_record(self, layer: Layer, replaced: set[str]) -> None:
        """A run's recipe.yaml alone decides its open nodes and the order of its callbacks."""
        if "callbacks" not in replaced:
            order: Tree = {name: {} for name in layer.values.get("callbacks", {})}
            self.values["callbacks"] = order | self.values["callbacks"]
        for name, value in FORMER_BEHAVIOUR.items():
            key = tuple(name.split("."))
            if key[0] not in replaced and lookup(self.offered, key) is not ABSENT:
                assign(self.values, key, value)  # unless the recipe goes on to set it
        for name in OPEN_KEYS:
            group, inner = name.split(".")
            if group not in replaced and lookup(layer.values, (group, inner)) is not ABSENT:
                self.values.setdefault(group, {})[inner] = (
                    {} if inner in ("env", "actor", "critic") else None
                )
        for group, option in self.chosen.items():  # the file of the user's option may be gone
            if group not in {"env", *replaced} and not self.catalog.find(f"{group}/{option}"):
                for key, value in leaves({group: layer.values.get(group, {})}):
                    assign(self.offered, key, copy.deepcopy(value))

    def _replay_leaves_gaps(self) -> bool:
        return ("replay",) in self.own or lookup(self.offered, ("replay", "keep")) is not ABSENT

    def _is_open(self, key: Key) -> bool:
        if key[:1] in self.own or key[:2] in self.own:
            return True
        return dotted(key[:2]) in OPEN_KEYS and lookup(self.offered, key[:2]) is not ABSENT

    def _accepts(self, key: Key, value: Any) -> bool:
        for length in range(1, len(key)):
            node = lookup(self.values, key[:length])
            if isinstance(node, list):
                return is_index(node, key[length])
        offered = lookup(self.offered, key)
        if isinstance(offered, dict) and dotted(key) not in OPEN_KEYS:
            return value == {} or (value is None and key[0] == "callbacks")
        is_argument = any(  # a value may give way to a node, which its declaration then checks
            lookup(self.offered, key[:length]) in (None, {}) for length in range(2, len(key))
        )
        return offered is not ABSENT or self._is_open(key) or (is_argument and not in_schema(key))

    def _is_typo(self, key: Key, layer: Layer) -> bool:
        """Only a class of the user's, now replaced, explains a key that rlrun does not know."""
        return lookup(layer.values, (key[0], "_target_")) is ABSENT

    def _choice(self, key: Key) -> str:
        group = key[0]
        return f"{group}={self.chosen[group]}" if group in self.chosen else "the list of callbacks"

    def _delete(self, key: Key) -> None:
        name, parent = dotted(key), lookup(self.values, key[:-1])
        if not isinstance(parent, dict) or key[-1] not in parent:
            raise Refusal(f"~{name} removes nothing: the config has no such key.")
        is_callback = key[0] == "callbacks" and len(key) == 2
        is_argument = len(key) > 2 and dotted(key[:2]) in OPEN_KEYS
        if not (is_callback or is_argument or lookup(self.offered, key) is ABSENT):
            raise Refusal(f"~{name}: this key cannot be removed. Give it a value, or null.")
        del parent[key[-1]]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(names[:4]) + more

"""Laying presets, recipes and typed values over the chosen options: set, drop or refuse."""

import copy
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from rlrun.config.catalog import Catalog, Layer
from rlrun.config.choosing import Selection
from rlrun.config.offer import Offer, is_part
from rlrun.config.overrides import typed_values
from rlrun.config.tree import ABSENT, Key, Tree, assign, dotted, key_of, leaves, lookup
from rlrun.core.errors import Refusal

# These make an option what it is, so they never outlive it.
IDENTITY = {
    *("model.cell", "model.images", "critic.central", "workers.backend"),
    *("algo._target_", "replay._target_", "replay.priority"),
}


class Merge:
    """Grows one config, and remembers which file set each value."""

    def __init__(self, catalog: Catalog, selection: Selection, edits: Sequence[Override]) -> None:
        self.values: Tree = {"callbacks": {}}
        self.sources: dict[Key, Layer] = {}
        self._dropped: dict[tuple[str, str], list[str]] = {}  # keys, by source and reason
        self.offer = offer = Offer(catalog, selection.chosen, selection.options)
        for layer in selection.options:
            self._set_all(layer.settings(), layer)

        files = [
            (layer, replaced, [s for s in layer.settings() if self._holds(s[0], layer, replaced)])
            for layer, replaced in selection.files
        ]
        typed = [pair for word in edits if not word.is_delete() for pair in typed_values(word)]
        offer.take_classes([*(pair for *_, settings in files for pair in settings), *typed])
        offer.check_own_options()
        for layer, replaced, settings in files:
            if layer.complete:
                self._prepare_for_record(layer, replaced)
            self._set_all([s for s in settings if self._fits(*s, layer, replaced)], layer)

        self._forget_replaced_classes(typed)
        for word in edits:
            if word.is_delete():
                self._delete(key_of(word.key_or_group))
                continue
            for key, value in typed_values(word):
                if not offer.accepts(key, value, self.values):
                    raise offer.refusal(key)
                self._set(key, value, Layer(None, {}))

    @property
    def notices(self) -> list[str]:
        return [
            f"Dropped {_some(keys)} of {source}, which {reason}."
            for (source, reason), keys in self._dropped.items()
        ]

    def where(self, key: Key) -> str:
        """The file and line of the value at `key`, if it is the user's."""
        below = (layer for other, layer in self.sources.items() if other[: len(key)] == key)
        layer = next((layer for layer in below if not layer.built_in), None)
        return layer.where(key) if layer else ""

    def _set_all(self, settings: list[tuple[Key, Any]], layer: Layer) -> None:
        self._forget_replaced_classes(settings)
        for key, value in settings:
            self._set(key, value, layer)

    def _set(self, key: Key, value: Any, layer: Layer) -> None:
        if value is None and key[0] == "callbacks" and len(key) == 2:
            return  # a heading with nothing below it
        assign(self.values, key, copy.deepcopy(value))
        self.sources[key] = layer

    def _forget_replaced_classes(self, settings: list[tuple[Key, Any]]) -> None:
        """A class brings its own arguments, not its predecessor's. A part keeps its parent's."""
        for key, target in settings:
            is_argument = key[-1] == "_target_" and not is_part(key[:-1]) and "kwargs" not in key
            if is_argument and lookup(self.values, key, target) != target:
                assign(self.values, key[:-1], None)

    def _holds(self, key: Key, layer: Layer, replaced: set[str]) -> bool:
        """Whether a file's value outlives the option that it was meant for."""
        group = key[0]
        if group not in replaced or len(key) < 2:
            return True
        if group == "callbacks":
            is_chosen = key[1] in self.offer.values["callbacks"]
            return is_chosen or self._drop(key, layer, "the new list of callbacks leaves out")
        is_own_cell = key[:2] == ("model", "cell") and len(key) > 2 and group not in layer.choices
        if (dotted(key[:2]) in IDENTITY and not is_own_cell) or (
            group in ("algo", "env") and group in layer.choices
        ):
            return self._drop(key, layer, f"{self.offer.choice(key)} replaces")
        return True

    def _fits(self, key: Key, value: Any, layer: Layer, replaced: set[str]) -> bool:
        if self.offer.accepts(key, value, self.values):
            return True
        # Only a class of the user's, now replaced, explains a key that no option has.
        had_class = key[0] in replaced and lookup(layer.values, (key[0], "_target_")) is not ABSENT
        if had_class or self.offer.owners(key):
            return self._drop(key, layer, f"{self.offer.choice(key)} does not have")
        raise self.offer.refusal(key, layer.where(key))

    def _drop(self, key: Key, layer: Layer, reason: str) -> bool:
        self._dropped.setdefault((layer.title, reason), []).append(dotted(key))
        return False

    def _prepare_for_record(self, layer: Layer, replaced: set[str]) -> None:
        """A run's recipe.yaml alone decides its free sections and the order of its callbacks."""
        if "callbacks" not in replaced:
            order: Tree = {name: {} for name in layer.values.get("callbacks", {})}
            self.values["callbacks"] = order | self.values["callbacks"]
        for key in self.offer.free:
            if key[0] not in replaced and lookup(layer.values, key) is not ABSENT:
                lookup(self.values, key[:-1])[key[-1]] = {}
        for group, option in self.offer.chosen.items():  # the file of the user's option may be gone
            if group not in {"env", *replaced} and not self.offer.catalog.find(f"{group}/{option}"):
                for key, value in leaves({group: layer.values.get(group, {})}):
                    assign(self.offer.values, key, copy.deepcopy(value))

    def _delete(self, key: Key) -> None:
        name, parent = dotted(key), lookup(self.values, key[:-1])
        if not isinstance(parent, dict) or key[-1] not in parent:
            raise Refusal(f"~{name} removes nothing: the config has no such key.")
        is_callback = key[0] == "callbacks" and len(key) == 2
        if not (is_callback or self.offer.is_free(key) or lookup(self.offer.values, key) is ABSENT):
            raise Refusal(f"~{name}: this key cannot be removed. Give it a value, or null.")
        del parent[key[-1]]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(names[:4]) + more

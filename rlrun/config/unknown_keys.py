"""What to say about a key that the chosen options do not have."""

from dataclasses import dataclass

from rlrun.config.catalog import GROUPS, Catalog
from rlrun.config.schema import OPEN_KEYS, in_schema
from rlrun.config.tree import ABSENT, Key, Tree, dotted, leaves, lookup, nearest
from rlrun.core.errors import Refusal


@dataclass(frozen=True)
class UnknownKeys:
    catalog: Catalog
    chosen: dict[str, str]
    offered: Tree  # the values of the chosen options

    def has_owner(self, key: Key) -> bool:
        """Whether the key belongs to some option that was not chosen."""
        if key[0] == "callbacks" and len(key) == 2:
            return key[1] in self.catalog.options("callbacks")
        return lookup(self.offered, key) is ABSENT and in_schema(key)

    def refusal(self, key: Key, where: str = "") -> Refusal:
        return Refusal(where + self._explain(key))

    def _explain(self, key: Key) -> str:
        name, group = dotted(key), key[0]
        if isinstance(section := lookup(self.offered, key), dict):
            example = f"{name}.{next(iter(section), 'KEY')}"
            return f"{name} is a section, not a value. Set a key such as {example}."
        if group == "callbacks" and key[1] not in self.offered["callbacks"]:
            if guess := nearest(str(key[1]), self.catalog.options("callbacks")):
                return f"{name} is set, but the run has no {key[1]}. Add callbacks=[{guess}]."
            return f"{name} needs a class. Add +callbacks.{key[1]}._target_=module.Class."
        if group in self.chosen and self.has_owner(key):
            node = key[:2] if dotted(key[:2]) in OPEN_KEYS else key
            owners = [
                option
                for option, values in self.catalog.values_of_options(group)
                if lookup(values, node) is not ABSENT
            ]
            return (
                f"{group}={self.chosen[group]} has no {name}. "
                f"Remove it, or choose {group}={' or '.join(owners)}."
            )
        return f"There is no key {name}. Did you mean {self._guess(key)}?"

    def _guess(self, key: Key) -> str | None:
        known = [dotted(other) for other, _ in leaves(self.offered)] + [*GROUPS, "recipe", "tuned"]
        if same_end := [other for other in known if other.endswith(f".{key[-1]}")]:
            return same_end[0]
        if key[0] == "env" and len(key) == 2 and not nearest(dotted(key), known, cutoff=0.8):
            return f"env.kwargs.{key[1]}"
        return nearest(dotted(key), known, cutoff=0)

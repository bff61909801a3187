"""The options of each group, wherever Hydra finds them, and any env id as one of them."""

import functools
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType

from rlrun.config import hydra_loader
from rlrun.config.hydra_loader import CONF as CONF
from rlrun.config.hydra_loader import MAIN, USER, SearchPath
from rlrun.config.tree import Key, Tree, copied, dotted, leaves, lookup, merged, nearest
from rlrun.config.yaml_file import YamlFile
from rlrun.core.errors import Refusal

GROUPS = ("algo", "env", "model", "critic", "replay", "workers", "selfplay", "callbacks")

Choices = dict[str, str | list[str] | None]


@dataclass
class Layer:
    """What one file contributes: values from the config's root, and choices of options."""

    path: Path | None  # None in a package or the ConfigStore
    values: Tree
    lines: dict[str, int] = field(default_factory=dict)
    choices: Choices = field(default_factory=dict)
    name: str = ""  # on the search path, such as algo/ppo
    package: Key = ()  # the section that an option's file fills
    complete: bool = False  # a run's own recipe.yaml, which owes nothing to defaults
    user_keys: list[str] = field(default_factory=list)  # of the run, where it is complete

    @property
    def built_in(self) -> bool:
        return str(self.path).startswith(f"{CONF}{os.sep}")

    @property
    def title(self) -> str:
        if self.path is None:
            return self.name or "the run"
        return self.path.relative_to(CONF).as_posix() if self.built_in else self.path.name

    def settings(self) -> list[tuple[Key, Any]]:
        """Its values, but for Hydra's own."""
        return [(key, value) for key, value in leaves(self.values) if key[0] != "hydra"]

    def where(self, key: Key) -> str:
        """The start of a message about `key`."""
        if self.path is None:
            return f"{self.name}: " if self.name and not self.name.startswith("env/") else ""
        prefixes = (dotted(key[:length]) for length in range(len(key), 0, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        return f"{self.path}, line {line}: " if line else f"{self.path}: "


def covers(env: Tree, env_id: str) -> bool:
    """Whether these `env` values are those of a family that includes the id."""
    pattern = env.get("covers")
    try:
        return isinstance(pattern, str) and re.fullmatch(pattern, env_id) is not None
    except re.error as error:
        raise Refusal(f"env.covers={pattern} is no regular expression: {error}.") from None


class Catalog:
    def __init__(self, locations: Sequence[Path | str] | None = ()) -> None:
        """`locations` are folders, or entries of hydra.searchpath. None is conf/ and no plugin."""
        self._locations = [str(location) for location in locations or ()]
        self.search_path = SearchPath(None if locations is None else self._locations)
        self._found: dict[str, YamlFile | None] = {}
        self._made: dict[str, YamlFile] = {}  # for env ids, and for the options of a stored run
        self._recipes: dict[str, Layer] = {}

    def add_locations(self, locations: Sequence[str]) -> None:
        self._locations += locations
        self.search_path = SearchPath(self._locations)
        self._found.clear()

    def read(self, name: str) -> YamlFile | None:
        """A config on the search path, such as algo/ppo. Only to be read."""
        if name not in self._found:
            sources = self.search_path.holders(name)
            own = [source for source in sources if source.provider in (USER, MAIN)]
            if name == "config":
                sources = own[-1:]
            # A preset or an env cannot be renamed, so there the user's file wins.
            elif not name.startswith(("tuned/", "env/", "hydra/")):
                places = list(dict.fromkeys(source.path for source in own))
                for first, second in itertools.pairwise(places):
                    raise Refusal(
                        f"{name} in {first} has the same name as one in {second}. Rename it."
                    )
            self._found[name] = hydra_loader.load(sources[0], name) if sources else None
        return self._found[name]

    def read_primary(self, name: str) -> YamlFile | None:
        """What --config-name names, if it is not rlrun's own."""
        sources = [one for one in self.search_path.holders(name) if one.provider != MAIN]
        return hydra_loader.load(sources[0], name) if sources else None

    def options(self, group: str) -> list[str]:
        options = self.search_path.names(group)
        if group.partition("/")[0] in ("env", "tuned"):  # whose names may hold a slash
            for folder in self.search_path.names(group, ObjectType.GROUP):
                options += [f"{folder}/{name}" for name in self.options(f"{group}/{folder}")]
        return sorted(options)

    def record(self, group: str, option: str, parents: Sequence[str] = ()) -> None:
        """A stored run spells this option out: its file may be gone, and an env's has no say."""
        if group == "env":
            self._made[f"env/{option}"] = YamlFile({"id": option}, {}, None)
        elif not self.read(f"{group}/{option}"):
            self._made[f"{group}/{option}"] = YamlFile({"defaults": list(parents)}, {}, None)

    def require(self, group: str, option: str, where: str = "") -> None:
        if group != "env" and self._config(f"{group}/{option}") is None:
            raise self.unknown(group, option, where)

    def unknown(self, group: str, option: str, where: str = "") -> Refusal:
        options = self.options(group)
        guess = nearest(option, options)
        hint = f"Did you mean {guess}? " if guess else ""
        listing = f"The options are {', '.join(options)}."
        if group == "tuned":
            listing = "Presets are named ALGO/ENV, and ~tuned turns them off."
        return Refusal(f"{where}{group} has no option '{option}'. {hint}{listing}")

    def add_recipe(self, layer: Layer, defaults: list[Any]) -> str:
        """`defaults` is what its list has besides `layer.choices`. Gives a name for it."""
        name = re.sub(r"[^\w-]", "_", f"recipe_{len(self._recipes)}_{layer.title}")
        own = [x for x in defaults if isinstance(x, dict) and str(*x).startswith("override ")]
        listed = [x for x in defaults if x not in own]
        listed += ["_self_"] * ("_self_" not in listed) + own + _as_overrides(layer.choices)
        self._made[name] = YamlFile({"defaults": listed}, {}, "_global_")
        self._recipes[name] = layer
        return name

    def expand(self, choices: Choices, above: Sequence[Any] = ()) -> hydra_loader.Expansion:
        return hydra_loader.expand(_defaults_list(choices, above), self._config)

    def choose(self, choices: Choices) -> tuple[dict[str, str], list[Layer]]:
        """Every group's option once `choices` are made, and their files, lowest first."""
        found = self.expand(choices)
        chosen = {group: str(found.choices[group]) for group in GROUPS if group != "callbacks"}
        return chosen, [self._layer(entry) for entry in found.before]

    def layers_above(self, defaults: Sequence[Any], choices: Choices) -> list[Layer]:
        """What these entries put above the options: recipes, and the files that they include."""
        entries = self.expand(choices, defaults).after if defaults else []
        return [self._recipes.get(entry.name) or self._layer(entry) for entry in entries]

    def compose(self, choices: Choices, options: Sequence[Layer], above: Sequence[Layer]) -> Tree:
        """Has Hydra merge `options`, less what was taken out of them, and then those `above`."""
        nodes = {}
        for layer in options:
            file = self._config(layer.name)
            assert file is not None
            kept = dict(lookup(layer.values, layer.package, None) or {})
            kept |= {"defaults": file.values["defaults"]} if "defaults" in file.values else {}
            if kept != file.values:
                nodes[layer.name] = replace(file, values=kept)
        names = [re.sub(r"[^\w-]", "_", f"{n}_{one.title}") for n, one in enumerate(above)]
        for name, layer in zip(names, above, strict=True):
            nodes[name] = YamlFile(layer.values, {}, "_global_")
        defaults = _defaults_list(choices, names)
        return dict(copied(hydra_loader.merge(defaults, lambda x: nodes.get(x) or self._config(x))))

    def get_group_options(
        self, group_name: str, results_filter: ObjectType | None = None, *_: object, **__: object
    ) -> list[str]:
        """For Hydra's `glob(*)` and its tab completion."""
        if results_filter == ObjectType.GROUP:
            groups = self.search_path.names(group_name, ObjectType.GROUP)
            hidden = (
                ("base", "search", "tuned", "common", "hydra") if group_name != "env" else groups
            )
            return [group for group in groups if group not in hidden]
        return self.options(group_name) if group_name else []

    def _layer(self, entry: hydra_loader.Default) -> Layer:
        file = self._config(entry.name)
        assert file is not None
        values = copied({key: x for key, x in file.values.items() if key != "defaults"})
        for section in reversed(entry.package):
            values = {section: values}
        lines = {dotted((*entry.package, key)): line for key, line in file.lines.items()}
        return Layer(file.path, values, lines, dict(entry.choices), entry.name, entry.package)

    def _config(self, name: str) -> YamlFile | None:
        if name not in self._made and name.startswith("env/") and not self.read(name):
            self._made[name] = self._file_for_id(name.removeprefix("env/"))
        return self._made.get(name) or self.read(name)

    def _file_for_id(self, env_id: str) -> YamlFile:
        """A bare id builds on the file of the family that covers it. The user's come first."""
        families = [
            (Layer(file.path, {}).built_in, option)
            for option in self.options("env")
            if (file := self.read(f"env/{option}"))
            and covers(lookup(file.values, ("env",), None) or file.values, env_id)
        ]
        return YamlFile(
            {"defaults": [min(families)[1]] if families else [], "id": env_id}, {}, None
        )


def _defaults_list(choices: Choices, above: Sequence[Any]) -> list[Any]:
    """Presets come `above` the options too, since a run may have several."""
    return ["config", "_self_", *above, {"override tuned": None}, *_as_overrides(choices)]


def _as_overrides(choices: Choices) -> list[Any]:
    groups = [one for one in sorted(choices) if one != "tuned" and not one.startswith("hydra/")]
    return [{f"override {group}": choices[group]} for group in groups]


@functools.cache
def built_in_options(group: str) -> dict[str, Tree]:
    """The keys and defaults of a config that makes only this choice, for each option.

    It is for looking up, and only to be read.
    """
    catalog = Catalog(None)
    return {
        option: merged(layer.values for layer in catalog.choose({group: option})[1])
        for option in catalog.options(group)
    }


@functools.cache
def is_in_a_built_in_file(word: str) -> bool:
    """As a whole word, anywhere in its name or its text."""
    pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
    texts = (f"{path.stem} {path.read_text('utf-8')}" for path in CONF.rglob("*.yaml"))
    return any(map(pattern.search, texts))

"""The option files of conf/ and of the user's config folders, and Hydra's choice among them."""

import contextlib
import copy
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra import version

# Hydra's public `compose` forgets which file set a value, and reads only clean UTF-8 .yaml files.
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override, OverrideType, ValueType
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.tree import Key, Tree, dotted, leaves, merged, nearest
from rlrun.config.yaml_file import YamlFile, read_yaml
from rlrun.core.errors import Refusal

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package, and a clone beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("algo", "env", "model", "critic", "replay", "workers", "callbacks")
SUFFIXES = (".yaml", ".yml")

Choices = dict[str, str | list[str] | None]


@dataclass
class Layer:
    """What one file contributes: values from the config's root, and choices of options."""

    path: Path | None
    values: Tree
    lines: dict[str, int] = field(default_factory=dict)
    choices: Choices = field(default_factory=dict)
    complete: bool = False  # a run's own recipe.yaml, which owes nothing to defaults
    name: str = ""  # of an option's file, such as algo/ppo

    @property
    def built_in(self) -> bool:
        return self.path is not None and self.path.is_relative_to(CONF)

    @property
    def title(self) -> str:
        if self.path is None:
            return "the run"
        return self.path.relative_to(CONF).as_posix() if self.built_in else self.path.name

    def settings(self) -> list[tuple[Key, Any]]:
        """Its values, but for Hydra's own."""
        return [(key, value) for key, value in leaves(self.values) if key[0] != "hydra"]

    def where(self, key: Key) -> str:
        """The start of a message about `key`."""
        if self.path is None:
            return ""
        prefixes = (dotted(key[:length]) for length in range(len(key), 0, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        return f"{self.path}, line {line}: " if line else f"{self.path}: "


@contextlib.contextmanager
def current_hydra_rules() -> Iterator[None]:
    """Hydra keeps its compatibility level in a global, which another app may have set."""
    state = version.VersionBase.instance()
    before = state.version_base
    version.setbase("1.3")
    try:
        yield
    finally:
        state.version_base = before


def covers(env: Tree, env_id: str) -> bool:
    """Whether these `env` values are those of a family that includes the id."""
    pattern = env.get("covers")
    try:
        return isinstance(pattern, str) and re.fullmatch(pattern, env_id) is not None
    except re.error as error:
        raise Refusal(f"env.covers={pattern} is no regular expression: {error}.") from None


class Catalog(ConfigRepository):
    """A repository of Hydra's that reads files as people save them, and knows any env id."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise Refusal(f"The config folder {folder} does not exist. Check its path.")
        self.folders = [*(folder.resolve() for folder in folders), CONF]
        self.sources = []
        self._files: dict[str, YamlFile | None] = {}

    def find(self, name: str) -> Path | None:
        """The file of an option such as algo/ppo."""
        if len(name) > 200 or ".." in name or name.startswith("/") or "\0" in name:
            return None
        folders = [CONF] if name == "config" else self.folders
        files = [folder / (name + suffix) for folder in folders for suffix in SUFFIXES]
        found = list(dict.fromkeys(path for path in files if path.is_file()))
        # A preset or an env cannot be renamed, so there the user's file wins.
        if len(found) > 1 and not name.startswith(("tuned/", "env/")):
            raise Refusal(f"{found[0]} has the same name as {found[1]}. Rename it.")
        return found[0] if found else None

    def options(self, group: str) -> list[str]:
        pattern = "**/*" if group in ("env", "tuned") else "*"
        return sorted(
            {
                path.relative_to(folder / group).with_suffix("").as_posix()
                for folder in self.folders
                for path in (folder / group).glob(pattern)
                if path.suffix in SUFFIXES
            }
        )

    def record(self, group: str, option: str, parents: Sequence[str] = ()) -> None:
        """A stored run spells this option out: its file may be gone, and an env's has no say."""
        if group == "env":
            self._files[f"env/{option}"] = YamlFile({"id": option}, {}, None)
        elif not self.find(f"{group}/{option}"):
            self._files[f"{group}/{option}"] = YamlFile({"defaults": list(parents)}, {}, None)

    def require(self, group: str, option: str, where: str = "") -> None:
        if group != "env" and not self.config_exists(f"{group}/{option}"):
            raise self.unknown(group, option, where)

    def unknown(self, group: str, option: str, where: str = "") -> Refusal:
        options = self.options(group)
        guess = nearest(option, options)
        hint = f"Did you mean {guess}? " if guess else ""
        listing = f"The options are {', '.join(options)}."
        if group == "tuned":
            listing = "Presets are named ALGO/ENV, and ~tuned turns them off."
        return Refusal(f"{where}{group} has no option '{option}'. {hint}{listing}")

    def choose(self, choices: Choices) -> tuple[dict[str, str], list[Layer]]:
        """Every group's option once `choices` are made, and their files, lowest first."""
        overrides = [Override(OverrideType.DEL, "tuned", None, None)] + [
            Override(OverrideType.CHANGE, group, ValueType.ELEMENT, choices[group])
            for group in GROUPS
            if group in choices
        ]
        try:
            with current_hydra_rules():
                result = create_defaults_list(self, "config", overrides, False, False)
        except Refusal:
            raise
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            raise Refusal(" ".join(str(error).split("\n\n")[0].split())) from None
        except RecursionError:
            raise Refusal("An option file includes itself. Check the defaults lists.") from None
        layers = [self._layer(str(one.config_path), one.package) for one in result.defaults]
        known = result.overrides.known_choices
        return {group: str(known[group]) for group in GROUPS if group != "callbacks"}, layers

    def _layer(self, name: str, package: str | None) -> Layer:
        file = self._file(name)
        assert file is not None
        values = copy.deepcopy({key: x for key, x in file.values.items() if key != "defaults"})
        path = package.split(".") if package else []
        for section in reversed(path):
            values = {section: values}
        lines = {dotted((*path, key)): line for key, line in file.lines.items()}
        entries = [entry for entry in file.values.get("defaults") or [] if isinstance(entry, dict)]
        choices = {
            words.rpartition("/")[2]: option
            for entry in entries
            for words, option in entry.items()
            if words.startswith("override ")
        }
        return Layer(self.find(name), values, lines, choices, name=name)

    def _file(self, name: str) -> YamlFile | None:
        if name not in self._files:
            path = self.find(name)
            self._files[name] = read_yaml(path) if path else None
            if path is None and name.startswith("env/"):
                self._files[name] = self._file_for_id(name.removeprefix("env/"))
        return self._files[name]

    def _file_for_id(self, env_id: str) -> YamlFile:
        """A bare id builds on the file of the family that covers it. The user's come first."""
        paths = {option: self.find(f"env/{option}") for option in self.options("env")}
        for option in sorted(paths, key=lambda option: Layer(paths[option], {}).built_in):
            file = self._file(f"env/{option}")
            if file and covers(file.values.get("env", file.values), env_id):
                return YamlFile({"defaults": [option, "_self_"], "id": env_id}, {}, None)
        return YamlFile({"id": env_id}, {}, None)

    def get_group_options(
        self, group_name: str, results_filter: ObjectType | None = None, *_: object, **__: object
    ) -> list[str]:
        """For Hydra's `glob(*)` and its tab completion."""
        if results_filter == ObjectType.GROUP:
            return [] if group_name else [*GROUPS, "recipe"]
        return self.options(group_name) if group_name else []

    def load_config(self, config_path: str) -> ConfigResult | None:
        file = self._file(config_path)
        if file is None:
            return None
        config = OmegaConf.create({"defaults": file.values.get("defaults") or []})
        defaults = self._extract_defaults_list(config_path, config)
        result = ConfigResult("rlrun", config_path, config, {"package": file.package})
        result.defaults_list = self._create_defaults_list(config_path, defaults)
        return result

    def config_exists(self, config_path: str) -> bool:
        return self._file(config_path) is not None

    def group_exists(self, config_path: str) -> bool:
        return any((folder / config_path[:200]).is_dir() for folder in self.folders)


@functools.cache
def built_in_options(group: str) -> dict[str, Tree]:
    """All the values of a config that makes only this choice, for each option. Only to be read."""
    catalog = Catalog()
    return {
        option: merged(layer.values for layer in catalog.choose({group: option})[1])
        for option in catalog.options(group)
    }

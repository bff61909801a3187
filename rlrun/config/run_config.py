"""The checked config of one run, and the forms in which it is stored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rlrun.config.catalog import CONF, GROUPS
from rlrun.config.interpolation import escaped
from rlrun.config.recipes import RECIPE_FORMAT
from rlrun.config.stored import completed
from rlrun.config.yaml_file import EXPONENT, TAG

PAIRS = "__pairs__"  # stands for a dict whose keys JSON would turn into text


class Dumper(yaml.SafeDumper):
    """Quotes whatever rlrun's own reader would take for a number, and writes no aliases."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(TAG + "str", data, style=None if data.isprintable() else '"')

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence(TAG + "seq", data, flow_style=is_flat)


Dumper.add_implicit_resolver(TAG + "float", EXPONENT, list("-+.0123456789"))
Dumper.add_representer(str, Dumper.represent_str)
Dumper.add_representer(list, Dumper.represent_list)


def to_yaml(node: Any) -> str:
    text = yaml.dump(node, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)
    return text.removesuffix("...\n")


@dataclass(frozen=True)
class RunConfig:
    values: dict[str, Any]  # plain, resolved and checked
    choices: dict[str, str]  # each group's option; `tuned` and `recipe` only where one applied
    notices: list[str] = field(default_factory=list)  # for the run's first lines
    run_dir: Path | None = None  # the user's hydra.run.dir

    def recipe_yaml(self) -> str:
        """A recipe that holds every value, so that no default or preset can change the run."""
        choices: dict[str, Any] = {group: self.choices[group] for group in GROUPS}
        built_in = {path.stem for path in (CONF / "callbacks").iterdir()}
        choices["callbacks"] = [
            name
            for name, callback in self.values["callbacks"].items()
            if name in built_in and callback["_target_"].startswith("rlrun.")
        ]
        choices["tuned"] = None
        defaults = [{f"override /{group}": option} for group, option in choices.items()]
        recipe = {"recipe_format": RECIPE_FORMAT, "defaults": defaults, **escaped(self.values)}
        return "# @package _global_\n# Repeat this run: rlrun recipe=THIS_FILE\n" + to_yaml(recipe)

    def to_json(self) -> str:
        return json.dumps({"choices": self.choices, "values": _with_pairs(self.values)}, indent=1)

    @classmethod
    def from_json(cls, text: str) -> "RunConfig":
        stored = json.loads(text, object_hook=lambda node: dict(node.get(PAIRS, node)))
        return cls(completed(stored["values"], stored["choices"]), stored["choices"])

    def resumed(self, overrides: Sequence[str]) -> "RunConfig":
        """This config with the overrides of `rlrun resume`, each of them applied or refused."""
        from rlrun.config.resuming import resumed  # which imports this module

        return resumed(self, overrides)


def _with_pairs(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_pairs(item) for item in node]
    if not isinstance(node, dict):
        return node
    plain = {name: _with_pairs(value) for name, value in node.items()}
    if all(isinstance(name, str) and name != PAIRS for name in plain):
        return plain
    return {PAIRS: list(plain.items())}

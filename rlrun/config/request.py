"""What the user asked for: overrides sorted by kind, and the recipes that they name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.override_parser.types import Override

from rlrun.config.catalog import GROUPS, Catalog, Choices, Layer
from rlrun.config.overrides import is_hydra
from rlrun.config.recipes import as_choice, find_recipe, load_recipe
from rlrun.config.tree import lookup
from rlrun.core.errors import Refusal


@dataclass
class Request:
    catalog: Catalog
    choices: Choices = field(default_factory=dict)  # typed
    added_callbacks: list[str] = field(default_factory=list)  # typed as +callbacks=NAME
    edits: list[Override] = field(default_factory=list)  # typed values and deletions
    hydra: list[Override] = field(default_factory=list)
    recipe_names: list[str] = field(default_factory=list)
    recipes: list[Layer] = field(default_factory=list)

    def hydra_setting(self, name: str) -> object:
        """What the command or a recipe says at hydra.`name`, else None."""
        key = ("hydra", *name.split("."))
        said = [lookup(layer.values, key, None) for layer in self.recipes]
        said += [word.value() for word in self.hydra if word.key_or_group == f"hydra.{name}"]
        return next((value for value in reversed(said) if value is not None), None)

    @property
    def is_sweep(self) -> bool:
        return str(self.hydra_setting("mode")).upper() == "MULTIRUN"


def read_request(overrides: Sequence[Override], config_dir: Path | None = None) -> Request:
    """Words that sweep over several values are left out."""
    words = [word for word in overrides if not word.is_sweep_override()]
    folders = [config_dir] if config_dir else []
    for word in words:
        if word.key_or_group == "hydra.searchpath":
            paths = word.value()
            for path in paths if isinstance(paths, list) else [paths]:
                folders.append(Path(str(path).removeprefix("file://")))
    request = Request(Catalog(folders))
    more_recipes: list[str] = []
    for word in words:
        if is_hydra(word):
            request.hydra.append(word)
        else:
            _sort(word, request, more_recipes)
    for word in request.edits:  # env.id=X means env=X, with X's preset and not the default env's
        if word.key_or_group == "env.id" and "env" not in request.choices:
            request.choices["env"] = as_choice("env", word.value())
            request.edits.remove(word)
    request.recipe_names = [*(request.choices.pop("recipe", None) or []), *more_recipes]
    for name in request.recipe_names:
        request.recipes += load_recipe(find_recipe(name, request.catalog), request.catalog)
    return request


def _sort(word: Override, request: Request, more_recipes: list[str]) -> None:
    group, value, catalog = word.key_or_group, word.value(), request.catalog
    if word.package is not None:
        raise Refusal(f"{word.input_line}: options cannot be moved with @. Write {group}=NAME.")
    if group not in (*GROUPS, "recipe", "tuned") or isinstance(value, dict):
        if word.is_add() and (path := catalog.find(f"{group}/{value}")):
            more_recipes.append(str(path))  # Hydra's +experiment=NAME, from the user's folder
        else:
            request.edits.append(word)
        return
    if word.is_delete() and group not in ("callbacks", "recipe", "tuned"):
        raise Refusal(f"{word.input_line}: every run has one {group}. Choose it as {group}=NAME.")
    if word.is_delete() and group == "callbacks" and value is not None:
        raise Refusal(f"To remove one callback, write ~callbacks.{value}.")
    choice = as_choice(group, None if word.is_delete() else value)
    if group in GROUPS:
        for option in choice if isinstance(choice, list) else [str(choice)]:
            catalog.require(group, option)
    if word.is_add() and isinstance(choice, list):
        (request.added_callbacks if group == "callbacks" else more_recipes).extend(choice)
    else:
        request.choices[group] = choice

"""Changing a stored config, and which changes a resumed run can take."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from rlrun.config.catalog import Catalog
from rlrun.config.composition import Composition, composition
from rlrun.config.overrides import parse_overrides, typed_values
from rlrun.config.recipes import recipe_layers
from rlrun.config.request import Request, read_request
from rlrun.config.stored import as_recipe
from rlrun.config.tree import Key, dotted, lookup
from rlrun.config.yaml_file import YamlFile
from rlrun.core.errors import Refusal

Config = TypeVar("Config", bound=Composition)


def resumed(config: Config, overrides: Sequence[str]) -> Config:
    if not overrides:
        return type(config)(copy.deepcopy(config.values), dict(config.choices))
    same = {f"{group}={option}" for group, option in config.choices.items()}  # its file may be gone
    request = read_request(parse_overrides([word for word in overrides if word not in same]))
    _refuse_other_choices(request, config)
    changed, resumable = _recomposed(config, request)
    for word in request.edits:
        for key, _ in typed_values(word):
            may_change = any(key[:length] in resumable for length in range(len(key) + 1))
            if not may_change and lookup(changed.values, key) != lookup(config.values, key):
                raise _refusal(dotted(key))
    choices = config.choices | {"workers": changed.choices["workers"]}
    return type(config)(changed.values, choices, environment=changed.environment)


def overridden(config: Config, words: Sequence[str]) -> Config:
    """A stored config with some values changed, and checked as a new run's are."""
    request = Request(Catalog(), edits=parse_overrides(words))
    return replace(config, values=_recomposed(config, request)[0].values)


def _recomposed(config: Composition, request: Request) -> tuple[Composition, set[Key]]:
    stored = YamlFile(as_recipe(config.values, config.choices), {}, None)
    request.recipes = recipe_layers(stored, None, request.catalog, [])
    request.choices["env"] = config.choices["env"]  # so that an env.id is only a value
    return composition(request, command_line=True)


def _refuse_other_choices(request: Request, config: Composition) -> None:
    """Leaves only the choice of workers in the request."""
    for word in request.hydra:
        if not word.key_or_group.startswith("hydra.job.env_set"):
            raise _refusal(word.key_or_group)
    if request.recipe_names:
        raise _refusal("recipe")
    if not set(request.added_callbacks) <= config.values["callbacks"].keys():
        raise _refusal("callbacks")
    for group in [group for group in request.choices if group != "workers"]:
        option = request.choices.pop(group)
        if isinstance(option, list):
            option = ",".join(option) or "none"
        if option != config.choices.get(group):
            raise _refusal(group)


def _refusal(name: str) -> Refusal:
    return Refusal(
        f"{name} cannot change when a run is resumed. Leave it out, or start a new run from this "
        "one's recipe.yaml."
    )

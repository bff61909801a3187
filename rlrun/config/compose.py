"""Defaults, algo, preset, recipe and command line, in that order, into one checked config."""

import contextlib
import secrets
from collections.abc import Sequence
from pathlib import Path

from rlrun.config.catalog import GROUPS, Choices, Layer
from rlrun.config.compatibility import check_compatibility
from rlrun.config.declarations import declarations
from rlrun.config.hydra_settings import check_hydra_settings
from rlrun.config.interpolation import escaped, resolved
from rlrun.config.merging import Merge
from rlrun.config.overrides import parse_overrides, typed_path
from rlrun.config.recipes import load_recipe
from rlrun.config.request import Request, read_request
from rlrun.config.run_config import RunConfig
from rlrun.config.schema import ARRAY_KEYS, OPEN_KEYS, SCHEMA, Code, checked
from rlrun.config.tree import ABSENT, Tree, assign, dotted, leaves, lookup
from rlrun.core.errors import Refusal

# What rlrun itself reads, even where the option's file is the user's.
REQUIRED = (
    *(key for key in SCHEMA if key.startswith("algo.needs.")),
    *("algo._target_", "algo.lr", "algo.gamma", "algo.rollout_steps", "replay._target_"),
    *("model.cell", "model.images", "critic.central", "workers.backend"),
)


def compose(
    overrides: Sequence[str], *, command_line: bool = False, config_dir: Path | None = None
) -> RunConfig:
    """The config of one run, or a Refusal. It leaves Hydra's global state as it was.

    Away from the command line, workers are inline unless the user chose others, so that a
    notebook's or script's run repeats exactly and starts no processes.
    """
    request = read_request(parse_overrides(overrides), config_dir)
    if request.is_sweep and not command_line:
        raise Refusal("This recipe is a sweep, and rlrun.train makes one run. Use `rlrun -m`.")
    check_hydra_settings(request)
    return compose_request(request, command_line=command_line)


def compose_request(request: Request, *, command_line: bool) -> RunConfig:
    catalog = request.catalog
    final = dict(request.choices)  # choices that stand above every recipe's
    asked_for_workers = any(
        "workers" in layer.choices and not layer.built_in for layer in request.recipes
    )
    if not command_line and not asked_for_workers:
        final.setdefault("workers", "inline")
    wanted = _choices_of(request.recipes, request) | final
    if request.added_callbacks:
        callbacks = [*(wanted.get("callbacks") or []), *request.added_callbacks]
        wanted["callbacks"] = list(dict.fromkeys(callbacks))
    chosen, options = catalog.choose(wanted)

    tuned = wanted.get("tuned", f"{chosen['algo']}/{chosen['env']}")
    if tuned and "tuned" in wanted:
        catalog.require("tuned", str(tuned))
    preset_file = catalog.find(f"tuned/{tuned}") if tuned else None
    preset = load_recipe(preset_file, catalog) if preset_file else []
    if any(layer.choices for layer in preset):
        chosen, options = catalog.choose(_choices_of(preset, None) | wanted)

    merge = Merge(catalog, chosen, options)
    files = [*preset, *request.recipes]
    replaced = [_replaced(layer, chosen, final) for layer in files]
    notices = merge.apply(list(zip(files, replaced, strict=True)), request.edits)
    values, run_dir = _resolve(merge, request)
    _check_values(values, merge)

    choices = {group: chosen[group] for group in GROUPS if group != "callbacks"}
    choices["callbacks"] = ",".join(values["callbacks"]) or "none"
    if preset:
        choices["tuned"] = str(tuned)
    if request.recipe_names:
        choices["recipe"] = ",".join(request.recipe_names)
    check_compatibility(values, choices)
    if values["seed"] is None:
        values["seed"] = secrets.randbits(31)
    return RunConfig(values, choices, notices, run_dir)


def _choices_of(layers: Sequence[Layer], request: Request | None) -> Choices:
    """Later files win. A recipe that holds settings for a callback also chooses it."""
    choices: Choices = {}
    for layer in layers:
        choices |= layer.choices
        settings = layer.values.get("callbacks")
        if request and isinstance(settings, dict):
            named = [
                name
                for name in settings
                if request.catalog.find(f"callbacks/{name}")
                and str(lookup(settings, (name, "_target_"), "rlrun.")).startswith("rlrun.")
            ]
            choices["callbacks"] = list(dict.fromkeys([*(choices.get("callbacks") or []), *named]))
    return choices


def _replaced(layer: Layer, chosen: dict[str, str], final: Choices) -> set[str]:
    """The groups in which the run's option is not the one that the file was written for."""
    replaced = {"callbacks"} & final.keys()
    for group, option in chosen.items():
        if layer.choices.get(group, None if group in final else option) != option:
            replaced.add(group)
    return replaced


def _resolve(merge: Merge, request: Request) -> tuple[Tree, Path | None]:
    typed = sorted(str(word.input_line) for word in request.edits)
    typed += [f"{group}={option}" for group, option in request.choices.items()]
    facts = {
        "runtime": {"choices": merge.chosen, "cwd": str(Path.cwd())},
        "job": {"name": "rlrun", "override_dirname": ",".join(sorted(typed))},
    }
    hydra = escaped(facts) | {"run": {"dir": request.hydra_setting("run.dir")}}
    values = resolved(merge.values | {"hydra": hydra}, merge.where)
    run_dir = values.pop("hydra")["run"]["dir"]
    values["callbacks"] = values.pop("callbacks")  # last, where a reader expects it
    return values, typed_path(run_dir).absolute() if run_dir else None


def _check_values(values: Tree, merge: Merge) -> None:
    for name in REQUIRED:
        if lookup(values, tuple(name.split("."))) is ABSENT:
            group = name.partition(".")[0]
            raise Refusal(
                f"{group}={merge.chosen[group]} does not set {name}. Add it, or start the file "
                f"from a built-in {group} in its defaults list."
            )
    for key, value in leaves(values):
        if value == "???":
            raise Refusal(f"{merge.where(key)}{dotted(key)} has no value yet. Give it one.")
    for name in values["callbacks"]:
        key = ("callbacks", name, "_target_")
        checked(dotted(key), lookup(values, key, None), merge.where(key), kind=Code)
    kinds = SCHEMA | {name: one.kind for name, one in declarations(values).items()}
    for name, kind in kinds.items():
        key = tuple(name.split("."))
        value = lookup(values, key)
        if value is ABSENT or (kind is None and isinstance(value, dict)):
            continue
        if value is None and name.startswith(("model.actor.", "model.critic.")):
            continue
        is_own = key[:1] in merge.own or key[:2] in merge.own
        if not is_own or key in merge.built_in or name in REQUIRED:
            value = checked(name, value, merge.where(key), kind=kind)
        elif isinstance(value, float):  # the user's class may mean something else by this name
            with contextlib.suppress(Refusal):
                value = checked(name, value, kind=kind)
        if name in ARRAY_KEYS and isinstance(value, str):
            value = str(typed_path(value).absolute())  # the run may go on from elsewhere
        if name in OPEN_KEYS:
            values[key[0]][key[1]] = value
        else:
            assign(values, key, value)

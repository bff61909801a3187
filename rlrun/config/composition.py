"""Defaults, algo, preset, recipe and command line, in that order, into checked values."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.utils import env_override

from rlrun.config.checking import check
from rlrun.config.choosing import select
from rlrun.config.interpolation import escaped, resolved
from rlrun.config.merging import Merge
from rlrun.config.overrides import typed_path
from rlrun.config.request import Request
from rlrun.config.tree import Key, Tree, merged


@dataclass(frozen=True)
class Composition:
    values: Tree  # plain, resolved and checked
    choices: dict[str, str]  # each group's option; `tuned` and `recipe` only where one applied
    notices: list[str] = field(default_factory=list)  # for the run's first lines
    run_dir: Path | None = None  # the user's hydra.run.dir
    environment: dict[str, str] = field(default_factory=dict)  # hydra.job.env_set
    hydra: Tree | None = None  # Hydra's whole node, for a single run with hydra.callbacks


def default_experiment() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "rlrun"


def composition(
    request: Request, *, command_line: bool, job_num: int = 0, own_code: bool = True
) -> tuple[Composition, set[Key]]:
    """With the keys that a resume may change."""
    selection = select(request, command_line=command_line)
    merge = Merge(request.catalog, selection, request.edits)
    if merge.values["seed"] is None:
        merge.values["seed"] = secrets.randbits(31)
    if merge.values["experiment"] is None:
        merge.values["experiment"] = escaped(default_experiment())
    facts = _hydra_facts(request, selection.chosen, job_num)
    values = resolved(merge.values | {"hydra": facts}, merge.where)
    hydra = values.pop("hydra")
    values["callbacks"] = values.pop("callbacks")  # last, where a reader expects it
    environment = {str(name): str(value) for name, value in hydra["job"]["env_set"].items()}
    with env_override(environment):  # a part may read it as it is imported
        resumable = check(values, merge, own_code=own_code)

    choices = selection.chosen | {"callbacks": ",".join(values["callbacks"]) or "none"}
    if selection.presets:
        choices["tuned"] = ",".join(selection.presets)
    if request.recipe_names:
        choices["recipe"] = ",".join(request.recipe_names)
    run_dir = typed_path(hydra["run"]["dir"]).absolute() if hydra["run"]["dir"] else None
    notices = [*selection.notices, *merge.notices]
    return Composition(values, choices, notices, run_dir, environment), resumable


def _hydra_facts(request: Request, chosen: dict[str, str], job_num: int) -> Tree:
    """What `${hydra:...}` can name."""
    typed = [str(word.input_line) for word in request.edits]
    typed += [f"{group}={option}" for group, option in request.choices.items()]
    job = {"name": "rlrun", "config_name": "config", "num": job_num, "id": str(job_num)}
    job |= {"override_dirname": ",".join(sorted(typed)), "env_set": {}}
    facts = escaped({"runtime": {"choices": chosen, "cwd": str(Path.cwd())}, "job": job})
    settings = request.hydra_settings()
    run_dir = request.hydra_setting("run.dir")
    said = {"job": settings.get("job") or {}, "run": {"dir": run_dir}}
    known = {"runtime": {"output_dir": "${hydra.run.dir}"}} if run_dir else {}
    return merged([facts, said, known])

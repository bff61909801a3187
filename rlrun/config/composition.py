"""Defaults, algo, preset, recipe and command line, in that order, into checked values."""

import os
import random
import re
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.utils import env_override

from rlrun.config.choosing import select
from rlrun.config.interpolation import AS_TEXT, escaped, resolved
from rlrun.config.merging import Merge
from rlrun.config.overrides import typed_path
from rlrun.config.request import Request
from rlrun.config.tree import Key, Tree, merged
from rlrun.core.errors import Refusal
from rlrun.system.secrets import ENV_SET, digests

# In place of the digest of a variable that follows the job's number, as CUDA_VISIBLE_DEVICES may.
PER_JOB = "per job"


@dataclass(frozen=True)
class Composition:
    values: Tree  # plain, checked, and resolved but for each Secret
    choices: dict[str, str]  # each group's option; `tuned` and `recipe` only where one applied
    notices: list[str] = field(default_factory=list)  # for the run's first lines
    run_dir: Path | None = None  # the user's hydra.run.dir
    environment: dict[str, str] = field(default_factory=dict, repr=False)  # hydra.job.env_set
    hydra: Tree | None = field(default=None, repr=False)  # the whole node, if it has callbacks
    secrets: dict[str, str] = field(default_factory=dict)  # a digest of each, by its dotted key
    overrides: list[str] = field(default_factory=list, compare=False)  # as typed, without secrets
    # The dotted keys and the groups that were typed, or set by a recipe of the user's.
    user_keys: frozenset[str] = field(default=frozenset(), compare=False)


def default_experiment() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "rlrun"


def composition(
    request: Request, *, job_num: int = 0, own_code: bool = True
) -> tuple[Composition, set[Key]]:
    """With the keys that a resume may change. It reads no secret: see `secret_digests`."""
    selection = select(request)
    merge = Merge(request.catalog, selection, request.edits)
    if merge.values["seed"] is None:
        merge.values["seed"] = random.SystemRandom().getrandbits(31)
    if merge.values["experiment"] is None:
        merge.values["experiment"] = escaped(default_experiment())
    facts = _hydra_facts(request, selection.chosen, job_num)
    values = resolved(merge.values | {"hydra": facts}, merge.where, merge.schema.is_argument)
    run_dir = values.pop("hydra")["run"]["dir"]
    values["callbacks"] = values.pop("callbacks")  # last, where a reader expects it
    environment = _environment(request, values, facts)
    from rlrun.config.checking import check  # a typo is refused without pydantic

    with env_override(environment):  # a part may read it as it is imported
        resumable = check(values, merge, own_code=own_code)
    from rlrun.core.schedule import settle_schedules  # and without NumPy

    settled = settle_schedules(values["algo"], merge.by_source("algo"))

    choices = selection.chosen | {"callbacks": ",".join(values["callbacks"]) or "none"}
    if selection.presets:
        choices["tuned"] = ",".join(selection.presets)
    if request.recipe_names:
        choices["recipe"] = ",".join(request.recipe_names)
    config = Composition(
        values,
        choices,
        notices=[*selection.notices, *merge.notices, *settled],
        run_dir=typed_path(run_dir).absolute() if run_dir else None,
        environment=environment,
        overrides=request.overrides,
        user_keys=request.user_keys - merge.dropped_keys,
    )
    return config, resumable


def secret_digests(config: Composition, request: Request) -> dict[str, str]:
    """Refuses a secret whose variable is not set."""
    found = digests(config.values, config.environment)
    for name, text in _env_set(request).items():
        if re.search(r"\$\{hydra[:.]job\.(num|id)\}", str(text)):
            found[f"{ENV_SET}.{name}"] = PER_JOB
    return found


def _env_set(request: Request) -> Tree:
    variables = request.hydra_setting("job.env_set") or {}
    if not isinstance(variables, dict):
        raise Refusal(f"{ENV_SET} is a section. Write {ENV_SET}.NAME=value.")
    return variables


def _environment(request: Request, values: Tree, facts: Tree) -> dict[str, str]:
    variables = _env_set(request)
    for name, value in variables.items():
        if value in ("???", None) or isinstance(value, dict | list) or "\0" in str(value):
            raise Refusal(f"{ENV_SET}.{name} needs a value, as text. It is never stored: type it.")
    if "${" in str(variables):
        hydra = merged([facts, {"job": {"env_set": variables}}])
        try:
            variables = resolved(escaped(values) | {"hydra": hydra})["hydra"]["job"]["env_set"]
        except Refusal:  # which may quote a value
            raise Refusal(f"Cannot resolve a ${{...}} in {ENV_SET}. {AS_TEXT}") from None
    return {str(name): str(value) for name, value in variables.items()}


def _hydra_facts(request: Request, chosen: dict[str, str], job_num: int) -> Tree:
    """What `${hydra:...}` can name."""
    job = {"name": "rlrun", "config_name": "config", "num": job_num, "id": str(job_num)}
    job["override_dirname"] = _override_dirname(request)
    added = dict(name.rsplit("/", 1) for name in request.recipe_names if "/" in name)
    choices = added | request.other_choices | chosen
    facts = escaped({"runtime": {"choices": choices, "cwd": str(Path.cwd())}, "job": job})
    run_dir = request.hydra_setting("run.dir")
    said = {"job": request.hydra_setting("job") or {}, "run": {"dir": run_dir}}
    known = {"runtime": {"output_dir": "${hydra.run.dir}"}} if run_dir else {}
    # Whoever refers to one of these gets a secret, and not its value.
    variables = {name: f"${{oc.env:{name}}}" for name in _env_set(request)}
    facts = merged([{"run": {}}, facts, said, known])
    facts["job"]["env_set"] = variables
    return facts


def _override_dirname(request: Request) -> str:
    def setting(name: str, default: object) -> str:
        return str(request.hydra_setting(f"job.config.override_dirname.{name}") or default)

    excluded = request.hydra_setting("job.config.override_dirname.exclude_keys")
    typed = [
        line
        for line in request.overrides
        if not re.match(r"[+~]*hydra[./]", line)
        and not (isinstance(excluded, list) and line.partition("=")[0].lstrip("+~") in excluded)
    ]
    return setting("item_sep", ",").join(sorted(typed)).replace("=", setting("kv_sep", "="))

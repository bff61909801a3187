"""`rlrun -m`: a new sweep gets its plan, its folder and its parent run."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.hydra_settings import compose_hydra_node
from rlrun.config.overrides import parse_overrides, typed_path, without_secrets
from rlrun.config.request import read_request
from rlrun.config.run_folder import claim_named_folder, claim_new_folder
from rlrun.core.errors import Refusal
from rlrun.runs import trust
from rlrun.studies import env_set
from rlrun.studies.driver import run_sweep
from rlrun.studies.folder import MARKER, PLAN, STUDY, Plan, SweepFolder
from rlrun.studies.hydra_job import hydra_config
from rlrun.studies.launcher_settings import check_launcher
from rlrun.studies.plan import make_plan
from rlrun.system.start_up import importing_libraries

# What a sweep writes in its folder, beside its numbered runs.
_OWN_FILES = (PLAN, STUDY, "jobs", "best.yaml", "optimization_results.yaml", "search.png")
_REPORT_FILES = ("report.*", "runs.csv", "curves.*", "across_envs.*")


def sweep(typed: Sequence[Override], config_dir: Path | None, *, skip_refused: bool) -> int:
    """Returns the exit status."""
    request = read_request(typed, config_dir)
    if request.hydra_setting("run.dir"):
        raise Refusal("Jobs cannot share hydra.run.dir. Use hydra.sweep.dir, or leave it out.")
    node = compose_hydra_node(request, RunMode.MULTIRUN)
    hydra: Any = OmegaConf.to_container(node.hydra, enum_to_str=True)
    with env_set.carrying(env_set.take_out(hydra)):
        plan = make_plan(typed, request, hydra, config_dir, skip_refused=skip_refused)
        config = hydra_config(plan.hydra, plan.jobs[0])
        check_launcher(config)
        is_named = bool(request.hydra_setting("sweep.dir"))
        path = (_claim_named_folder(config) if is_named else claim_new_folder("sweep")).resolve()
        plan = dataclasses.replace(
            plan, origin=str(path), project=_project_from(path), jobs_beside=not is_named
        )
        folder = SweepFolder(path, plan.jobs_beside)
        flags = ["--skip-refused"] * skip_refused
        flags += ["--config-dir", plan.config_dir] if plan.config_dir else []
        lines = without_secrets([str(override.input_line) for override in typed])
        command = shlex.join(["rlrun", "-m", *flags, *lines])
        return run_sweep(plan, folder, _begin(plan, folder, command))


def _begin(plan: Plan, folder: SweepFolder, command: str) -> str:
    """Makes the parent run, whose id it returns, and stores the plan."""
    with importing_libraries():
        from rlrun.runs.provenance import git_tags
        from rlrun.tracking.sweep import log_sweep_files, start_sweep

    overrides = parse_overrides(plan.overrides, sweep=True)
    name = " ".join(str(one.input_line) for one in overrides if one.is_sweep_override())
    params = {
        key.lstrip("+").replace("~", "without "): value or "true"
        for key, _, value in (line.partition("=") for line in plan.overrides)
    }
    values = plan.jobs[0].run_config().values
    # A swept name or tag belongs to some of the jobs only.
    swept = {one.key_or_group for one in overrides if one.is_sweep_override()}
    tags = {key: value for key, value in values["tags"].items() if f"tags.{key}" not in swept}
    title = ("name" not in swept and values["name"]) or f"sweep {name}".strip()
    try:
        parent_id = start_sweep(
            values["experiment"],
            title,
            params,
            folder.path,
            command=command,
            tags=git_tags() | tags,
        )
    except BaseException:
        with suppress(OSError):  # the user's own folder may hold other files
            (folder.path / MARKER).unlink(missing_ok=True)
            folder.path.rmdir()
        raise
    folder.write_plan(plan, parent_id)
    trust.sign(folder.path / PLAN)
    log_sweep_files(parent_id, [folder.path / PLAN])
    return parent_id


def _claim_named_folder(config: DictConfig) -> Path:
    try:
        path = typed_path(config.hydra.sweep.dir).absolute()
    except OmegaConfBaseException as error:
        raise Refusal(f"Cannot resolve hydra.sweep.dir: {str(error).splitlines()[0]}.") from None
    for entry in sorted(path.glob("*")):
        if entry.name.isdecimal() or any(map(entry.match, (*_OWN_FILES, *_REPORT_FILES))):
            raise Refusal(
                f"hydra.sweep.dir={path} already holds {entry.name}, a name that a sweep needs. "
                "Name a new folder. If it holds a sweep, rlrun resume goes on with that."
            )
    return claim_named_folder(path, "hydra.sweep.dir", MARKER)


def _project_from(path: Path) -> str:
    try:
        return os.path.relpath(Path.cwd(), path)
    except ValueError:  # another drive, on Windows
        return str(Path.cwd())

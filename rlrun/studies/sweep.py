"""`rlrun -m`: from the typed words to a plan, a folder and a parent run."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.hydra_settings import compose_hydra_node
from rlrun.config.overrides import typed_path
from rlrun.config.request import read_request
from rlrun.config.run_folder import claim_named_folder, claim_new_folder
from rlrun.core.errors import Refusal
from rlrun.studies.course import carry_out
from rlrun.studies.folder import MARKER, PLAN, Plan, SweepFolder
from rlrun.studies.hydra_job import hydra_config
from rlrun.studies.launchers import jobs_at_once
from rlrun.studies.plan import Composer, checked_jobs, corners, grid, sweep_words


def sweep(typed: Sequence[Override], config_dir: Path | None, *, skip_refused: bool) -> int:
    """Returns the exit status."""
    request = read_request(typed, config_dir)
    if request.hydra_setting("run.dir"):
        raise Refusal("Jobs cannot share hydra.run.dir. Use hydra.sweep.dir, or leave it out.")
    node = compose_hydra_node(request, RunMode.MULTIRUN)
    words = sweep_words(typed, request, node)
    composer = Composer([str(w.input_line) for w in typed], str(config_dir or "") or None)
    plan = _plan(node, words, composer, skip_refused=skip_refused)
    config = hydra_config(plan.hydra, plan.jobs[0])
    jobs_at_once(config, 1)  # which checks the launcher's settings
    own_folder = _resolved_folder(config) if request.hydra_setting("sweep.dir") else None

    from rlrun.tracking.sweep import log_sweep_files, start_sweep

    name = " ".join(str(word.input_line) for word in words if word.is_sweep_override())
    params = {
        word.get_key_element().lstrip("+").replace("~", "without "): _stated(word) for word in words
    }
    if own_folder:
        path = claim_named_folder(own_folder, "hydra.sweep.dir", MARKER).resolve()
    else:
        path = claim_new_folder("sweep").resolve()
    plan = dataclasses.replace(plan, origin=str(path), jobs_beside=not own_folder)
    try:
        experiment = plan.jobs[0].run_config().values["experiment"]
        parent_id = start_sweep(experiment, f"sweep {name}".strip(), params, path, plan.digest)
    except BaseException:
        with suppress(OSError):  # the user's own folder may hold other files
            (path / MARKER).unlink(missing_ok=True)
            path.rmdir()
        raise
    folder = SweepFolder(path, plan.jobs_beside)
    folder.write_plan(plan, parent_id)
    log_sweep_files(parent_id, [path / PLAN])
    return carry_out(plan, folder, parent_id)


def _plan(
    node: DictConfig, words: list[Override], composer: Composer, *, skip_refused: bool
) -> Plan:
    hydra: Any = OmegaConf.to_container(node.hydra, enum_to_str=True)
    sweeper = hydra["runtime"]["choices"]["hydra/sweeper"]
    swept = [word.get_key_element() for word in words if word.is_sweep_override()]
    search = None
    if sweeper == "optuna":
        from rlrun.studies.space import plan_search

        search = plan_search(words, hydra["sweeper"])
    elif (size := hydra["sweeper"].get("max_batch_size")) is not None and size < 1:
        raise Refusal(f"hydra.sweeper.max_batch_size={size} is not allowed: it is at least 1.")
    candidates = grid(words) if sweeper == "basic" else corners(words)
    jobs = checked_jobs(candidates, composer, swept, skip_refused=skip_refused)
    return Plan(
        typed=composer.typed,
        config_dir=composer.config_dir,
        words=[str(word.input_line) for word in words],
        hydra=hydra,
        jobs=jobs if sweeper == "basic" else jobs[:1],
        search=search,
    )


def _stated(word: Override) -> str:
    return str(word.input_line).partition("=")[2] or "true"


def _resolved_folder(config: DictConfig) -> Path:
    try:
        return typed_path(config.hydra.sweep.dir).absolute()
    except OmegaConfBaseException as error:
        raise Refusal(f"Cannot resolve hydra.sweep.dir: {str(error).splitlines()[0]}.") from None

"""`rlrun -m`: one parent run, with jobs proposed by Hydra's sweepers and run by its launchers."""

import contextlib
import math
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.catalog import current_hydra_rules
from rlrun.config.hydra_settings import compose_hydra_node
from rlrun.config.interpolation import escaped
from rlrun.config.overrides import typed_path
from rlrun.config.request import Request, read_request
from rlrun.config.run_config import RunConfig
from rlrun.config.run_folder import claim_named_folder, claim_new_folder
from rlrun.core import endings
from rlrun.core.errors import Refusal
from rlrun.studies.job import Board, Composer, Job, JobLoader
from rlrun.studies.plan import check_jobs, corners, grid, sweep_words


def sweep(typed: Sequence[Override], config_dir: Path | None, *, skip_refused: bool) -> int:
    request = read_request(typed, config_dir)
    if request.hydra_setting("run.dir"):
        raise Refusal("Jobs cannot share hydra.run.dir. Use hydra.sweep.dir, or leave it out.")
    config = compose_hydra_node(request, RunMode.MULTIRUN)
    words = sweep_words(typed, request, config)
    swept = tuple(word.get_key_element() for word in words if word.is_sweep_override())
    is_search = config.hydra.runtime.choices["hydra/sweeper"] != "basic"
    search_path = [w.input_line for w in request.hydra if w.key_or_group == "hydra.searchpath"]
    composer = Composer(config_dir, tuple(map(str, search_path)))
    candidates = corners(words) if is_search else grid(words)
    jobs = check_jobs(candidates, composer, swept, skip_refused=skip_refused)
    first = jobs[0][1]
    at_once = _jobs_at_once(config, len(jobs), is_search)
    own_folder = _own_folder(request, config, first)

    from rlrun.tracking.sweep import start_sweep

    name = " ".join(str(word.input_line) for word in words if word.is_sweep_override())
    params = {word.get_key_element().lstrip("+"): _stated(word) for word in words}
    params = {key.replace("~", "without "): value for key, value in params.items()}
    if own_folder:
        claim_named_folder(own_folder, "hydra.sweep.dir", ".sweep")
    try:
        parent_id = start_sweep(first.values["experiment"], f"sweep {name}".strip(), params)
    except Refusal:
        if own_folder:
            (own_folder / ".sweep").unlink()
        raise
    folder = own_folder or claim_new_folder("sweep")
    config.hydra.sweep.dir = escaped(str(folder))
    board = Board(folder / "jobs")
    job = Job(composer, swept, parent_id, board, at_once, is_search, own_folder, os.getpid())

    def launch() -> bool:
        if is_search:
            return _search(config, job, [str(word.input_line) for word in words])
        return _run_grid(config, job, [job_words for job_words, _ in jobs])

    status = _run_parent(launch, config, job, folder)
    if is_search:
        _print_best(board, config, request, composer)
    return status


def _stated(word: Override) -> str:
    return str(word.input_line).partition("=")[2] or "true"


def _own_folder(request: Request, config: DictConfig, first: RunConfig) -> Path | None:
    if not request.hydra_setting("sweep.dir"):
        return None
    try:
        folder = OmegaConf.merge(escaped(first.values), config).hydra.sweep.dir
    except OmegaConfBaseException as error:
        raise Refusal(f"Cannot resolve hydra.sweep.dir: {str(error).splitlines()[0]}.") from None
    return typed_path(folder).absolute()


def _launcher(config: DictConfig) -> str:
    return str(config.hydra.runtime.choices["hydra/launcher"])


def _jobs_at_once(config: DictConfig, jobs: int, is_search: bool) -> int:
    """How many jobs will share this machine."""
    sweeper, launcher = config.hydra.sweeper, config.hydra.launcher
    size_key = "n_jobs" if is_search else "max_batch_size"
    for key in (size_key, "n_trials"):
        if sweeper.get(key) is not None and sweeper[key] < 1:
            raise Refusal(f"hydra.sweeper.{key}={sweeper[key]} is not allowed: it is at least 1.")
    batch = int(sweeper.get("n_jobs", 1) if is_search else min(sweeper.get(size_key) or jobs, jobs))
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    match _launcher(config):
        case "joblib":
            wanted = launcher.n_jobs if launcher.n_jobs > 0 else cores + 1 + launcher.n_jobs
            launcher.n_jobs = max(1, min(wanted, batch))  # an idle process would die of Ctrl-C
            return int(launcher.n_jobs)
        case "ray":
            each = launcher.ray.remote.get("num_cpus") or 1
            return max(1, min(int((launcher.ray.init.get("num_cpus") or cores) / each), batch))
        case "submitit_local":
            return batch
    return 1


def _run_parent(launch: Callable[[], bool], config: DictConfig, job: Job, folder: Path) -> int:
    """Runs the jobs, and whatever happens gives the parent run its status and its report."""
    from rlrun.reports.report import report_sweep
    from rlrun.tracking.sweep import end_sweep

    succeeded = False
    try:
        with _stopping_jobs(job.board, _launcher(config)), _local_ray(config):
            succeeded = launch()
    except endings.Stopped as stopped:
        job.board.ask_to_stop(stopped.number)
    except Exception as error:  # of the launcher or the sweeper; a job's own are caught in the job
        if job.board.stop_signal() is None:
            endings.print_error(error)
    finally:
        stop = job.board.stop_signal()
        end_sweep(job.parent_id, "KILLED" if stop else "FINISHED" if succeeded else "FAILED")
    print()
    report_sweep(job.parent_id, folder)
    if stop:
        return endings.stopped_status(stop)
    return endings.FINISHED if succeeded else endings.FAILED


def _stopping_jobs(board: Board, launcher: str) -> contextlib.AbstractContextManager[None]:
    """The first signal lets running jobs save and starts no more. A second does not wait."""
    caught = []

    def react(number: int) -> None:
        caught.append(number)
        board.ask_to_stop(number)
        if launcher == "basic" or len(caught) > 1:
            endings.stop(number)

    return endings.on_signals(react)


@contextlib.contextmanager
def _local_ray(config: DictConfig) -> Iterator[None]:
    if _launcher(config) != "ray" or config.hydra.launcher.ray.init.address not in ("local", None):
        yield
        return
    from rlrun.workers.ray_settings import keep_ray_local, restore_home

    keep_ray_local()  # never undone: the launcher leaves Ray up until this process ends
    try:
        yield
    finally:
        restore_home()


@contextlib.contextmanager
def _hydra_context(config: DictConfig) -> Iterator[HydraContext]:
    with current_hydra_rules():
        callbacks = Callbacks(config)
        callbacks.on_multirun_start(config=config, config_name="config")
        yield HydraContext(JobLoader(), callbacks)
        callbacks.on_multirun_end(config=config, config_name="config")


def _run_grid(config: DictConfig, job: Job, jobs: list[list[str]]) -> bool:
    size = config.hydra.sweeper.get("max_batch_size") or len(jobs)
    results: list[Any] = []
    with _hydra_context(config) as context:
        launcher = Plugins.instance().instantiate_launcher(context, job, config)
        for start in range(0, len(jobs), size):
            if job.board.stop_signal() is None:
                results += launcher.launch(jobs[start : start + size], initial_job_idx=start)
    failed = [str(n) for n, result in enumerate(results) if result.status != JobStatus.COMPLETED]
    if failed:
        print(f"\n{len(failed)} of {len(jobs)} jobs failed: {', '.join(failed)}.", file=sys.stderr)
    return not failed


def _search(config: DictConfig, job: Job, arguments: list[str]) -> bool:
    if "params" in config.hydra.sweeper:
        config.hydra.sweeper.params = None  # they are among the arguments, less the typed ones
    with _hydra_context(config) as context:
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=context, task_function=job, config=config
        )
        try:
            sweeper.sweep(arguments=arguments)
        except ValueError:  # how Optuna says that it has no best trial
            if _finished(job.board) or not job.board.records():
                raise
    return bool(_finished(job.board))


def _finished(board: Board) -> list[dict[str, Any]]:
    records = [record for record in board.records() if record["eval_return"] is not None]
    return [record for record in records if not math.isnan(record["eval_return"])]


def _print_best(board: Board, config: DictConfig, request: Request, composer: Composer) -> None:
    finished = _finished(board)
    if not finished:
        print("No trial finished, so there is no best command.", file=sys.stderr)
        return
    direction = config.hydra.sweeper.get("direction")
    choose = min if getattr(direction, "name", direction) == "minimize" else max
    best = choose(finished, key=lambda record: record["eval_return"])
    words = [word.removesuffix("=null") if word[0] == "~" else word for word in best["overrides"]]
    if all(layer.values.keys() <= {"hydra"} for layer in request.recipes) and not any(
        "/" not in group for layer in request.recipes for group in layer.choices
    ):
        words = [word for word in words if not word.lstrip("+").startswith("recipe=")]
    elif request.is_sweep:
        words.append("hydra.mode=RUN")  # the recipe would search again
    folder = ["--config-dir", str(composer.config_dir)] if composer.config_dir else []
    failed = len(board.records()) - len(finished)
    print(
        f"\nBest of {len(finished)} finished trials ({failed} failed), "
        f"with an evaluation return of {best['eval_return']:.5g}:"
    )
    print(shlex.join(["rlrun", *folder, *composer.search_path, *words]))

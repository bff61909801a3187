"""One stretch of training, new or resumed: from its first lines to its result, however it ends."""

import logging
import shlex
import signal
import traceback
from dataclasses import replace
from pathlib import Path

import torch

from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal, RunError
from rlrun.runs import run_folder
from rlrun.runs.run_folder import Result
from rlrun.tracking.tracker import Tracker
from rlrun.training import archive
from rlrun.training.checkpoints import MANIFEST, Checkpoint, Checkpoints
from rlrun.training.interrupts import Interrupts
from rlrun.training.terminal import Terminal
from rlrun.training.trainer import Trainer
from rlrun.wiring.build import Built
from rlrun.wiring.machine import fitting_threads

log = logging.getLogger("rlrun")
_LARGEST_UPLOAD = 50e6  # bytes of training state; a larger one, mostly replay, stays in the folder


def train_to_the_end(
    config: RunConfig,
    built: Built,
    folder: Path,
    tracker: Tracker,
    interrupts: Interrupts,
    *,
    checkpoint: Checkpoint | None = None,
    parallel_jobs: int = 1,
) -> Result:
    """Re-raises a failure, after recording it."""
    run, values = built.loop.run, config.values
    run.steps = checkpoint.manifest["steps"] if checkpoint else 0
    built.move_into(folder, tracker)
    log_file, alone = folder / run_folder.LOG, parallel_jobs == 1
    with Terminal(log_file, run.steps, values["total_steps"], alone=alone) as terminal:
        checkpoints = Checkpoints(folder)
        trainer = Trainer(built.loop, built.evaluator, checkpoints, tracker, terminal, interrupts)
        status = "FAILED"
        try:
            run_folder.write_config(folder, config)
            (folder / run_folder.RESULT).unlink(missing_ok=True)
            for name in (run_folder.RECIPE, run_folder.CONFIG):
                tracker.log_artifact(folder / name)
            terminal.say(_first_lines(config, built, run.steps))
            torch.set_num_threads(values["threads"] or fitting_threads(run.model, parallel_jobs))
            built.loop.hooks.call("on_run_start")
            if checkpoint is not None:
                trainer.resume(checkpoint)
            built.loop.workers.start()
            trainer.train()
            status = "KILLED" if interrupts.received else "FINISHED"
        except KeyboardInterrupt:
            status, interrupts.received = "KILLED", interrupts.received or signal.SIGINT
        except BaseException as error:
            terminal.note(traceback.format_exc(), logging.ERROR)
            if isinstance(error, Refusal):  # too late to be one: the run exists
                raise RunError(str(error)) from None
            raise
        finally:
            result = _conclude(trainer, folder, tracker, status)
    return replace(result, signal=interrupts.received)  # even one too late to cut the run short


def _conclude(trainer: Trainer, folder: Path, tracker: Tracker, status: str) -> Result:
    clock, steps, evaluation = trainer.loop.clock, trainer.run.steps, trainer.evaluation
    clock.stop()
    result = Result(
        run_dir=folder,
        run_id=tracker.run_id,
        status=status,
        steps=steps,
        eval_return=evaluation.mean if evaluation else None,
        eval_return_std=evaluation.std if evaluation else None,
        steps_per_second=steps / clock.seconds if clock.seconds > 0 else None,
    )
    try:
        trainer.terminal.end_progress()
        trainer.log()
        try:
            run_folder.write_result(result)
        except OSError as error:
            log.warning(f"{run_folder.RESULT} could not be written: {error.strerror}.")
        trainer.terminal.say(summary(result))
        _upload(folder, trainer.checkpoints, tracker)
    finally:
        tracker.finish(status)
    return result


def _first_lines(config: RunConfig, built: Built, steps: int) -> str:
    values, choices = config.values, dict(config.choices)
    notices = [f"preset: tuned={choices.pop('tuned')}"] if "tuned" in choices else []
    notices += [*config.notices, *built.notices]
    resumed = f", resuming at {steps:,}" if steps else ""
    return "\n".join(
        [
            "rlrun " + " ".join(f"{group}={x}" for group, x in choices.items() if x != "none"),
            f"  {values['total_steps']:,} steps{resumed}; {values['num_envs']} env(s); "
            f"seed {values['seed']}; experiment {values['experiment']}",
            *(f"  {notice}" for notice in notices),
        ]
    )


def summary(result: Result) -> str:
    headline = f"{result.status} at {result.steps:,} steps"
    if result.steps_per_second:
        headline += f", {result.steps_per_second:,.0f} steps/s"
    if result.eval_return is not None:
        headline += (
            f"; evaluation return {result.eval_return:,.2f} +- {result.eval_return_std:,.2f}"
        )
    folder = result.run_dir
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    lines = [headline, f"  run folder: {shown}", f"  MLflow run: {result.run_id}"]
    lines.append("  see it:     rlrun ui")
    if result.status == "KILLED":
        word = f"./{shown}" if str(shown).startswith(("-", "~")) else str(shown)
        lines.append(f"  go on:      rlrun resume {shlex.quote(word)}")
    return "\n".join(lines)


def _upload(folder: Path, checkpoints: Checkpoints, tracker: Tracker) -> None:
    """Enough to load the run by its id once the folder is gone."""
    paths = [folder / name for name in (run_folder.RESULT, run_folder.LOG)]
    for saved in (*checkpoints.listed("step")[:1], *checkpoints.listed("best")[:1]):
        paths += [saved / name for name in (MANIFEST, *archive.file_names("policy"))]
        training = [saved / name for name in archive.file_names("training")]
        if sum(path.stat().st_size for path in training if path.exists()) <= _LARGEST_UPLOAD:
            paths += training
    for path in filter(Path.exists, paths):
        inside = path.parent.relative_to(folder)
        tracker.log_artifact(path, inside.as_posix() if inside.name else None)

"""Training a new run."""

import platform
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path

from rlrun.config.compose import compose
from rlrun.config.run_config import RunConfig
from rlrun.config.run_folder import claim_run_folder
from rlrun.runs import run_folder
from rlrun.runs.run_folder import Result
from rlrun.runs.session import train_to_the_end
from rlrun.tracking.tracker import Tracker
from rlrun.training import global_rng
from rlrun.training.interrupts import Interrupts
from rlrun.wiring.build import build
from rlrun.wiring.machine import torch_settings

_PACKAGES = ("rlrun", "torch", "numpy", "gymnasium", "pettingzoo", "mlflow", "hydra-core")


def train(overrides: Sequence[str] = ()) -> Result:
    """Trains one run, as `rlrun KEY=VALUE ...` would, but with inline workers unless asked."""
    if isinstance(overrides, str):
        raise TypeError('rlrun.train takes a list, such as ["algo=ppo", "seed=1"].')
    return unless_interrupted(run(compose(overrides)))


def unless_interrupted(result: Result) -> Result:
    """The run has been saved; the signal still has to stop the program that called it."""
    if result.signal == signal.SIGINT:
        raise KeyboardInterrupt
    if result.signal is not None:
        raise SystemExit(128 + result.signal)
    return result


def run(
    config: RunConfig,
    *,
    name: str | None = None,
    parent_id: str | None = None,
    parallel_jobs: int = 1,
) -> Result:
    """`parallel_jobs` is how many runs share this machine's cores."""
    values, choices = config.values, config.choices
    with ExitStack() as cleanup:
        cleanup.enter_context(torch_settings())
        cleanup.enter_context(global_rng.restored())  # the caller may draw its next config from it
        built = build(config, cleanup, parallel_jobs)
        tags = {**choices, "version.python": platform.python_version()}
        tags |= {f"version.{package}": version(package) for package in _PACKAGES}

        interrupts = cleanup.enter_context(Interrupts())
        folder = claim_run_folder(config)
        try:
            tracker = Tracker.start(
                folder,
                experiment=values["experiment"],
                name=name or f"{choices['algo']} {choices['env']} seed={values['seed']}",
                params=values,
                tags=tags,
                parent_id=parent_id,
            )
        except BaseException:
            _give_back(folder)
            raise
        cleanup.enter_context(run_folder.locked(folder))
        return train_to_the_end(
            config, built, folder, tracker, interrupts, parallel_jobs=parallel_jobs
        )


def _give_back(folder: Path) -> None:
    with suppress(OSError):  # the user's own folder may hold other files
        (folder / ".run").unlink(missing_ok=True)
        folder.rmdir()

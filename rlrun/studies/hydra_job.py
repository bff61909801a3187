"""Hydra's side of a sweep: its callbacks and job settings, and other people's plugins."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from hydra._internal.callbacks import Callbacks
from hydra.conf import HydraConf
from hydra.core.config_loader import ConfigLoader
from hydra.core.utils import run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from rlrun.config.interpolation import escaped
from rlrun.studies.folder import Job


def hydra_config(node: dict[str, Any], job: Job) -> DictConfig:
    """The job's values and the `hydra` node, as an app of Hydra's has them."""
    setup_globals()
    config = OmegaConf.create(escaped(job.run_config().values))
    config.hydra = OmegaConf.structured(HydraConf)
    with open_dict(config.hydra):
        config.hydra.merge_with(node)
    return cast(DictConfig, config)


def as_hydra_job(task: Callable[[DictConfig], Any], node: dict[str, Any], job: Job) -> None:
    """Runs `task` with hydra.job.env_set, hydra.callbacks and Hydra's logging in force."""
    config = hydra_config(node, job)
    config.hydra.job.num, config.hydra.job.id = job.number, str(job.number)
    config.hydra.overrides.task = escaped(job.words)
    ended = run_job(task, config, "hydra.sweep.dir", None, context_of(config))
    ended.return_value  # noqa: B018 (it raises what the task raised)


@contextmanager
def multirun(config: DictConfig) -> Iterator[None]:
    callbacks = Callbacks(config)
    callbacks.on_multirun_start(config=config, config_name="config")
    yield
    callbacks.on_multirun_end(config=config, config_name="config")


def context_of(config: DictConfig) -> HydraContext:
    return HydraContext(cast(ConfigLoader, _Uncomposed()), Callbacks(config))


class _Uncomposed:
    """The part of a config loader that launchers use. rlrun composes the overrides itself."""

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> Any:
        config = copy.deepcopy(master_config)
        with read_write(config.hydra):
            config.hydra.overrides.task = list(sweep_overrides)
        return config

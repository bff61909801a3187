"""Reading back what a sweep left in the working directory."""

from pathlib import Path

from rlrun.studies.folder import SweepFolder
from tests.tracking.stores import client


class Killed(BaseException):
    """Passes through everything, as the end of a process does."""


def sweep_folder():
    (folder,) = Path("outputs").resolve().glob("*_sweep")
    return folder


def parent(folder=None):
    return client().get_run(SweepFolder(folder or sweep_folder()).read_plan()[1])


def children(folder=None):
    run = parent(folder)
    where = f"tags.`mlflow.parentRunId` = '{run.info.run_id}'"
    runs = client().search_runs([run.info.experiment_id], where)
    return sorted(runs, key=lambda child: child.info.run_name)

import multiprocessing
from types import SimpleNamespace

import pytest

from rlrun.runs import resume, train
from rlrun.workers import process_backend
from tests.runs.running import FolderTracker, callback
from tests.runs.toys import Scripted
from tests.tracking.stores import copy_empty_store


@pytest.fixture
def untracked(workdir, monkeypatch):
    """A working directory whose runs write their folders, and leave MLflow out."""
    for module in (train, resume):
        monkeypatch.setattr(module, "Tracker", FolderTracker)
    return workdir


@pytest.fixture
def tracked(workdir):
    """A working directory with an empty MLflow store."""
    copy_empty_store(workdir / "outputs")
    return workdir


@pytest.fixture
def forked_workers(monkeypatch):
    """Workers fork from one process that has imported torch, which saves seconds in each run."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rlrun.wiring.build", "rlrun.workers.process_backend"])
    loky = SimpleNamespace(Process=lambda env, **rest: context.Process(**rest))
    monkeypatch.setattr(process_backend, "get_context", lambda name: loky)


@pytest.fixture
def script(monkeypatch):
    """Takes a function for each hook, and gives the overrides that add them to a run."""

    def overrides(**hooks):
        monkeypatch.setattr(Scripted, "script", hooks)
        return callback("Scripted")

    return overrides

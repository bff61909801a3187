"""Against a real PostgreSQL server on loopback."""

import subprocess
import sys

import pytest

from rlrun.core.errors import Refusal
from rlrun.tracking.tracker import Tracker
from tests.tracking.stores import client, free_port, points, postgres, start
from tests.tracking.test_store import EIGHT_PROCESSES


def test_eight_processes_share_an_empty_database(workdir, monkeypatch):
    with postgres() as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        done = subprocess.run([sys.executable, "-c", EIGHT_PROCESSES], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        runs = client().search_runs([client().get_experiment_by_name("rlrun").experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * 8

        tracker, folder = start(params={"text": "a\0b"})
        for step in (1, 2, 3):
            tracker.log(step, {"a": step})
        tracker.close()
        Tracker.reopen(folder, steps=2).finish("FINISHED")
        data = client().get_run(tracker.run_id).data
        assert (data.params, data.metrics) == ({"text": "a\\x00b"}, {"a": 2})
        assert points(tracker.run_id, "a") == [(1, 1), (2, 2)]


def test_a_database_that_is_down_is_refused_with_the_cause(workdir, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql://me:secret@127.0.0.1:{free_port()}/x")
    with pytest.raises(Refusal, match="Connection refused") as refusal:
        start()
    assert "secret" not in str(refusal.value)

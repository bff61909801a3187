"""Real sweeps, on a fresh store."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from mlflow import MlflowClient

from rlrun.cli.main import main

SHORT = ["algo=a2c", "total_steps=80", "eval.every=0", "eval.episodes=1", "checkpoint.every=0"]
COMMAND = [sys.executable, "-m", "rlrun", "-m"]


def stored_runs(workdir):
    """The sweep's parent, and its children by name."""
    client = MlflowClient(f"sqlite:///{workdir}/outputs/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("rlrun").experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = {run.info.run_name: run for run in runs if run is not parent}
    assert {run.data.tags["mlflow.parentRunId"] for run in children.values()} == {
        parent.info.run_id
    }
    return parent, dict(sorted(children.items()))


def test_three_jobs_of_which_the_second_raises(workdir, capsys, monkeypatch):
    monkeypatch.syspath_prepend(workdir)
    (workdir / "divider.py").write_text(
        "import rlrun\n"
        "class Divider(rlrun.Callback):\n"
        "    def __init__(self, by): self.by = by\n"
        "    def on_learn_on_batch(self, run, batch, update): 1 / self.by\n"
    )
    mine = ["+callbacks.d._target_=divider.Divider", "callbacks.d.by=-1,0,1"]
    assert main([*SHORT, "-m", *mine]) == 1
    parent, children = stored_runs(workdir)
    assert parent.info.status == "FAILED"
    assert [(run.data.params["callbacks.d.by"], run.info.status) for run in children.values()] == [
        ("-1", "FINISHED"),
        ("0", "FAILED"),
        ("1", "FINISHED"),
    ]
    assert "divider.py" in capsys.readouterr().err
    assert len(list(workdir.glob("outputs/*/result.json"))) == 3
    assert len(list(workdir.glob("outputs/*_sweep/*.png"))) == 1


@pytest.mark.parametrize("launcher", ["ray", "submitit_local"])
def test_a_launcher_runs_a_job_under_the_parent(launcher, workdir, tmp_path_factory):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.removesuffix('_local')}_launcher")
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")  # or Ray asks who hosts it
    done = subprocess.run(
        [*COMMAND, *SHORT, "seed=range(3,4)", f"hydra/launcher={launcher}"],
        env=os.environ | {"HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    parent, children = stored_runs(workdir)
    assert parent.info.status == children["seed=3"].info.status == "FINISHED"


def test_parallel_jobs_with_workers_all_save_when_the_sweep_is_stopped(workdir):
    words = ["algo=impala", "total_steps=1e9", "log.every=256", "seed=0,1,2", "workers.count=1"]
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    with subprocess.Popen([*COMMAND, *words, *launcher], stdout=subprocess.DEVNULL) as sweep:
        try:
            while sum(bool(p.stat().st_size) for p in workdir.glob("outputs/*/metrics.jsonl")) < 2:
                assert sweep.poll() is None
                time.sleep(0.1)
        finally:
            sweep.send_signal(signal.SIGTERM)
    assert sweep.returncode == 143
    parent, children = stored_runs(workdir)
    assert list(children) == ["seed=0", "seed=1"]
    assert {run.info.status for run in (parent, *children.values())} == {"KILLED"}
    for path in workdir.glob("outputs/*/result.json"):
        assert json.loads(path.read_text())["steps"] > 0
        assert any((path.parent / "checkpoints").iterdir())

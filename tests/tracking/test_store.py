import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import mlflow
import pytest
from sqlalchemy import Engine, event

from rlrun.core.errors import Refusal
from rlrun.tracking import embedded
from rlrun.tracking.address import Address
from rlrun.tracking.lookup import find_run_folder
from rlrun.tracking.sweep import set_sweep_status, start_sweep
from rlrun.tracking.tracker import Tracker
from tests.tracking.stores import artifact, client, copy_empty_store, entries, points, start, status

# Forked after the imports, so that all eight reach the fresh store in the same instant.
EIGHT_PROCESSES = """
import multiprocessing, pathlib, sys
from rlrun.tracking.tracker import Tracker
import mlflow.store.tracking.sqlalchemy_store
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None and "torch" not in sys.modules
context = multiprocessing.get_context("fork")
barrier = context.Barrier(8)

def job(index):
    barrier.wait()
    folder = pathlib.Path("outputs", f"run{index}")
    folder.mkdir(parents=True)
    tracker = Tracker.start(folder, experiment="rlrun", name="job", params={}, tags={})
    for step in range(100):
        tracker.log(step, {"a": index})
    tracker.log_table("table", {"job": [index]})
    tracker.finish("FINISHED")

jobs = [context.Process(target=job, args=(index,)) for index in range(8)]
[process.start() for process in jobs]
[process.join() for process in jobs]
sys.exit(any(process.exitcode for process in jobs))
"""


def test_eight_processes_share_a_fresh_store_in_an_odd_folder(workdir, monkeypatch):
    home = workdir / "a b?c=%20#'é"
    home.mkdir()
    monkeypatch.chdir(home)
    done = subprocess.run([sys.executable, "-c", EIGHT_PROCESSES], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

    assert sorted(each.name for each in client().search_experiments()) == ["Default", "rlrun"]
    runs = client().search_runs([client().get_experiment_by_name("rlrun").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 8
    assert sum(len(points(run.info.run_id, "a")) for run in runs) == 800
    assert len({find_run_folder(run.info.run_id) for run in runs}) == 8
    assert len({artifact(run.info.run_id, "table.json") for run in runs}) == 8
    assert (entries(workdir), entries(home)) == ([home.name], ["outputs"])
    with closing(sqlite3.connect(home / "outputs/mlflow.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_an_interrupted_creation_leaves_no_store(workdir, monkeypatch):
    def interrupt(engine):
        raise KeyboardInterrupt

    monkeypatch.setattr("mlflow.store.db.utils._upgrade_db", interrupt)
    with pytest.raises(KeyboardInterrupt):
        embedded.build(workdir / "mlflow.db")
    assert not (workdir / "mlflow.db").exists()


@pytest.mark.parametrize(
    ("own", "expected"),
    [({}, ["true", ""]), ({"MLFLOW_DISABLE_TELEMETRY": "false"}, ["false", ""])],
)
def test_outbound_features_are_off_unless_turned_on(own, expected):
    names = ["MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI"]
    script = f"""
import json, os, sys, rlrun.tracking
assert "mlflow" not in sys.modules
print(json.dumps([os.environ[name] for name in {names}]))
"""
    env = {name: value for name, value in os.environ.items() if name not in names} | own
    assert json.loads(subprocess.check_output([sys.executable, "-c", script], env=env)) == expected


def test_the_store_follows_the_environment_and_leaves_mlflows_state(store, workdir, monkeypatch):
    before = mlflow.tracking.is_tracking_uri_set()
    first, _ = start("first")
    copy_empty_store(workdir / "other")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other/mlflow.db")
    second, _ = start("second")
    assert mlflow.active_run() is None
    first.finish("FAILED")
    second.finish("KILLED")
    assert status(second.run_id) == "KILLED"
    with pytest.raises(Refusal, match="has no run"):
        find_run_folder(first.run_id)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert status(first.run_id) == "FAILED"
    assert mlflow.tracking.is_tracking_uri_set() == before


def test_a_store_deleted_and_made_again_is_written_to(store, workdir):
    start()[0].finish("FINISHED")
    client().search_experiments()  # leaves a connection to the old file
    shutil.rmtree(workdir / "outputs")
    copy_empty_store(workdir / "outputs")
    tracker, _ = start()
    tracker.finish("FINISHED")
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("SELECT run_uuid FROM runs").fetchall() == [(tracker.run_id,)]


@pytest.mark.parametrize(
    "uri", ["./mlruns", "file:///x", "localhost:5000", "sqlite://", "sqlite:x"]
)
def test_a_uri_that_is_no_store_is_refused(workdir, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(Refusal, match="http://host:port or sqlite:///"):
        start()
    assert entries(workdir / "outputs") == ["run"]


def test_a_damaged_store_is_refused_and_kept(store):
    store.write_bytes(b"not a database" * 100)
    with pytest.raises(Refusal, match=r"mlflow\.db cannot be used: file is not a database"):
        start()
    assert store.read_bytes() == b"not a database" * 100


def test_a_locked_store_is_not_called_damaged(store):
    def hurry(connection, cursor, *_):
        cursor.execute("PRAGMA busy_timeout = 1")

    event.listen(Engine, "before_cursor_execute", hurry)
    try:
        with closing(sqlite3.connect(store)) as other, pytest.raises(Refusal) as refusal:
            other.execute("BEGIN EXCLUSIVE")
            start()
    finally:
        event.remove(Engine, "before_cursor_execute", hurry)
    assert "database is locked. Another program is writing to it." in str(refusal.value)


def test_a_store_of_an_older_mlflow_is_refused_with_the_command_that_upgrades_it(store):
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'older'")
    with pytest.raises(Refusal, match="back the store up") as refusal:
        start()
    command = shlex.split(str(refusal.value).partition("run: ")[2])
    assert command == [sys.executable, "-m", "mlflow", "db", "upgrade", f"sqlite:///{store}"]


def test_a_deleted_or_nameless_experiment_is_refused(store):
    client().delete_experiment(client().create_experiment("old"))
    with pytest.raises(Refusal, match="'old' was deleted"):
        start(experiment="old")
    with pytest.raises(Refusal, match="1 to 256 characters"):
        start(experiment=" ")


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://me:p@ss@host:1/mlflow/", "https://host:1/mlflow"),
        ("postgresql://host/db?password=x", "postgresql://host/db"),
        ("databricks", "databricks"),
    ],
)
def test_an_address_is_shown_without_credentials(uri, public):
    assert Address.parse(uri).public == str(Address.parse(uri)) == public


def test_a_sweep_is_the_parent_of_its_jobs(store):
    parent = start_sweep("rlrun", "sweep", {"seed": "0,1"})
    child, _ = start(parent_id=parent)
    child.finish("FINISHED")
    set_sweep_status(parent, "FAILED", store.parent)
    assert client().get_parent_run(child.run_id).data.params == {"seed": "0,1"}
    assert status(parent) == "FAILED"
    with pytest.raises(Refusal, match="child runs"):
        find_run_folder(parent)


def test_a_run_is_found_by_folder_or_id_even_after_outputs_moved(store, workdir, monkeypatch):
    tracker, folder = start()
    tracker.finish("FINISHED")
    assert find_run_folder("outputs/run/") == find_run_folder(tracker.run_id) == folder
    shutil.move(workdir / "outputs", workdir / "new/outputs")
    monkeypatch.chdir(workdir / "new")
    assert find_run_folder(tracker.run_id) == workdir / "new/outputs/run"


def test_a_run_whose_folder_is_gone_is_downloaded_and_attachable(store, workdir):
    tracker, folder = start()
    (folder / "checkpoints/5").mkdir(parents=True)
    (folder / "checkpoints/5/w").write_text("weights")
    (folder / "recipe.yaml").write_text("seed: 0")
    tracker.log_artifact(folder / "checkpoints")
    tracker.log_artifact(folder / "recipe.yaml")
    tracker.log(5, {"a": 1})
    tracker.finish("FINISHED")
    shutil.rmtree(folder)
    start()[0].finish("FINISHED")  # another run takes its place

    copy = find_run_folder(tracker.run_id)
    assert copy.is_relative_to(workdir / "outputs/downloads")
    assert (copy / "checkpoints/5/w").read_text() == "weights"
    attached = Tracker.attach(copy)
    attached.log_table("late", {"x": [1]})
    attached.close()
    assert attached.history() == {"a": [(5, 1)]}
    assert points(tracker.run_id, "a") == [(5, 1)]
    assert artifact(tracker.run_id, "late.json")
    assert find_run_folder(tracker.run_id) == copy


def test_what_is_no_run_is_refused(workdir):
    for run, message in [
        ("", "neither"),
        ("x'", "neither"),
        (".", "not a run"),
        ("a" * 32, "no M"),
    ]:
        with pytest.raises(Refusal, match=message):
            find_run_folder(run)
    assert not entries(workdir)
    copy_empty_store(workdir / "outputs")
    tracker, folder = start()
    tracker.finish("FAILED")
    shutil.rmtree(folder)
    with pytest.raises(Refusal, match="holds no copy"):
        find_run_folder(tracker.run_id)

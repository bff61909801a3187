"""Against a real `mlflow server`, which is frozen, killed and started again."""

import json
import shutil
import signal

import pytest

from rlrun.core.errors import Refusal
from rlrun.tracking import sender, ui
from rlrun.tracking.lookup import find_run_folder
from rlrun.tracking.sweep import set_sweep_status
from rlrun.tracking.tracker import Tracker
from tests.tracking.stores import Server, artifact, client, points, start, status, wait_until


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    yield server
    server.kill()


@pytest.fixture
def server(shared_server, workdir, monkeypatch):
    shared_server.start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shared_server.uri.replace("//", "//me:secret@"))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # the second retry waits 4 s
    monkeypatch.setattr(sender, "INTERVAL", 0.1)
    return shared_server


def test_a_run_goes_to_the_server_and_comes_back(server, workdir, capsys):
    tracker, folder = start(experiment="remote", params={"seed": 1})
    (folder / "recipe.yaml").write_text("seed: 1")
    tracker.log_artifact(folder / "recipe.yaml")
    tracker.log(1, {"a": 2})
    tracker.finish("FINISHED")
    assert capsys.readouterr() == ("", "")
    assert json.loads((folder / "mlflow.json").read_text())["store"] == server.uri
    assert points(tracker.run_id, "a") == [(1, 2)]
    assert not (workdir / "outputs/mlflow.db").exists()

    shutil.rmtree(folder)
    assert (find_run_folder(tracker.run_id) / "recipe.yaml").read_text() == "seed: 1"

    assert ui.serve(server.port) == 0
    experiment = client().get_experiment_by_name("remote").experiment_id
    link = f"{server.uri}/#/experiments/{experiment}/runs?workflowType=machine_learning"
    assert capsys.readouterr().out == f"Runs: {link}\n"


def test_a_server_cannot_delete_points_so_a_repeated_evaluation_is_the_newer(server):
    tracker, folder = start()
    tracker.log(5, {"loss": 1, "eval/return": 315.7})
    tracker.close()
    tracker = Tracker.reopen(folder, steps=0)
    tracker.log(5, {"loss": 2, "eval/return": 200})
    tracker.finish("FINISHED")
    assert tracker.history() == {"loss": [(5, 1)], "eval/return": [(5, 200)]}
    assert client().get_run(tracker.run_id).data.metrics == {"loss": 1, "eval/return": 200}


def test_a_server_that_hangs_holds_nobody_up(server, monkeypatch, caplog):
    tracker, _ = start()
    server.signal(signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr("rlrun.tracking.store.PATIENCE", 0.2)
            patch.setattr(sender, "PATIENCE", 0.2)
            tracker._sender._deadline = 0  # what it was allowed under the usual patience
            tracker.log(1, {"a": 1})
            tracker.finish("FINISHED")
            with pytest.raises(Refusal, match="no answer"):
                start("second")
    finally:
        server.signal(signal.SIGCONT)
    assert "rlrun resume" in caplog.text
    wait_until(lambda: status(tracker.run_id) == "FINISHED")  # as this process is still alive
    assert points(tracker.run_id, "a") == [(1, 1)]


def test_an_outage_loses_and_repeats_nothing(server, workdir, monkeypatch, caplog):
    outlasting, _ = start("outlasting")
    ending, folder = start("ending it's", params={"total_steps": 2})
    for tracker in (outlasting, ending):
        tracker.log(1, {"a": 1})
        wait_until(lambda tracker=tracker: points(tracker.run_id, "a"))

    server.kill()
    for tracker in (outlasting, ending):
        tracker.log(2, {"a": 2})
        tracker.log_table("table", {"x": [1]})
    wait_until(lambda: caplog.text.count("The run goes on") == 2)
    ending.finish("KILLED")
    assert "rlrun resume '" in caplog.text
    ending = Tracker.reopen(folder, params={"total_steps": 3})  # while it is still down
    assert caplog.text.count("The run goes on") == 3
    ending.log(3, {"a": 3})
    ending.finish("FINISHED")
    with pytest.raises(Refusal, match="Connection refused") as refusal:
        start("refused")
    assert len(str(refusal.value).splitlines()) == 1
    set_sweep_status(ending.run_id, "FAILED", folder)
    assert "was not marked FAILED" in caplog.text
    assert {record.name for record in caplog.records} == {"rlrun"}
    assert "secret" not in caplog.text + str(refusal.value)

    server.start()
    wait_until(lambda: len(points(outlasting.run_id, "a")) == 2)
    outlasting.log(3, {"a": 3})
    outlasting.finish("FINISHED")
    assert (status(ending.run_id), points(ending.run_id, "a")) == ("RUNNING", [(1, 1)])
    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI")  # that the folder names the server is not enough
        Tracker.reopen(folder).finish("FINISHED")
    assert f"its folder names {server.uri}, which MLFLOW_TRACKING_URI can choose" in caplog.text
    assert status(ending.run_id) == "RUNNING"
    Tracker.reopen(folder, params={"total_steps": 3}).finish("FINISHED")

    for tracker in (outlasting, ending):
        assert points(tracker.run_id, "a") == [(1, 1), (2, 2), (3, 3)]
        assert json.loads(artifact(tracker.run_id, "table.json"))["data"] == [[1]]
        assert status(tracker.run_id) == "FINISHED"
    assert client().get_run(ending.run_id).data.tags["resumed.total_steps"] == "3"
    assert not (folder / ".outbox").exists()

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import psutil
import pytest

from rlrun.core.errors import Refusal
from rlrun.tracking import ui
from tests.tracking.stores import client, copy_empty_store, entries, free_port, start, wait_until
from tests.workers.fake_actor import are_gone


@contextmanager
def serving(port):
    script = f"import sys; from rlrun.tracking.ui import serve; sys.exit(serve({port}))"
    with psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            if process.is_running():
                process.terminate()


def stop(process, number):
    children = process.children(recursive=True)
    assert children
    process.send_signal(number)
    assert process.wait(120) == 128 + number
    _, left = psutil.wait_procs(children, timeout=1)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in left)


def test_the_ui_serves_the_latest_experiment_on_loopback(workdir, monkeypatch):
    home = workdir / "a b?%20"
    copy_empty_store(home / "outputs")
    monkeypatch.chdir(home)
    for index, experiment in enumerate(["first", "latest", "third", "latest"]):
        tracker, _ = start(f"run{index}", experiment=experiment)
        tracker.log_table("table", {"x": [index]})
        tracker.finish("FINISHED")
    latest = client().get_experiment_by_name("latest").experiment_id
    port = free_port()

    with serving(port) as process:
        link = f"http://127.0.0.1:{port}/#/experiments/{latest}/runs?workflowType=machine_learning"
        assert process.stdout.readline() == f"Runs: {link}\n"
        with closing(HTTPConnection(ui.HOST, port)) as http:
            http.request("GET", f"/get-artifact?run_id={tracker.run_id}&path=table.json")
            assert json.load(http.getresponse())["data"] == [[3]]
        listening = {
            connection.laddr.ip
            for child in process.children(recursive=True)
            for connection in child.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert listening == {"127.0.0.1"}
        stop(process, signal.SIGTERM)
    assert entries(home) == ["outputs"]


def test_ctrl_c_while_starting_leaves_no_child(store):
    with serving(free_port()) as process:
        wait_until(process.children)
        stop(process, signal.SIGINT)


def is_the_server(process):
    with suppress(psutil.NoSuchProcess):  # a helper that has just ended
        return "uvicorn" in process.cmdline()


def test_sigkill_leaves_no_server(store):
    with serving(free_port()) as process:
        wait_until(lambda: any(map(is_the_server, process.children(recursive=True))))
        children = [child.pid for child in process.children(recursive=True)]
        process.kill()
        assert are_gone(children)


def test_a_server_that_dies_is_reported(store, workdir, monkeypatch, capsys):
    broken = workdir / "python"
    broken.write_text("#!/bin/sh\necho its last words\nexit 3\n")
    broken.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(broken))
    assert ui.serve(free_port()) == 1
    assert "its last words" in capsys.readouterr().err


def test_no_store_and_bad_ports_are_refused(workdir):
    with pytest.raises(Refusal, match="no MLflow store"):
        ui.serve(free_port())
    assert not entries(workdir)
    copy_empty_store(workdir / "outputs")
    with socket.create_server((ui.HOST, 0)) as busy, pytest.raises(Refusal, match="in use"):
        ui.serve(busy.getsockname()[1])
    with pytest.raises(Refusal, match="not a port"):
        ui.serve(70000)


def test_the_server_finds_no_docker(tmp_path, monkeypatch):
    (tmp_path / "docker").touch(mode=0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), str(tmp_path / "bin")]))
    assert ui.server_environment()["PATH"] == str(tmp_path / "bin")

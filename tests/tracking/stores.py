"""Stores and servers for tests, and plain MLflow to read them back with."""

import atexit
import functools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from rlrun.tracking import embedded, ui
from rlrun.tracking.address import Address
from rlrun.tracking.store import Store
from rlrun.tracking.tracker import Tracker


@functools.cache
def _empty_store():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    embedded.build(folder / "mlflow.db")
    return folder / "mlflow.db"


def copy_empty_store(folder):
    """Building a store takes seconds, so most tests start from a copy of one."""
    folder.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(_empty_store(), folder))


def start(name="run", *, experiment="rlrun", params=None, tags=None, parent_id=None):
    folder = Path("outputs", name).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    tracker = Tracker.start(
        folder,
        experiment=experiment,
        name=name,
        params=params or {},
        tags=tags or {},
        parent_id=parent_id,
    )
    return tracker, folder


def client():
    return Store(Address.current()).client


def points(run_id, key):
    return sorted((point.step, point.value) for point in client().get_metric_history(run_id, key))


def status(run_id):
    return client().get_run(run_id).info.status


def artifact(run_id, path):
    store = Store(Address.current())
    with tempfile.TemporaryDirectory() as scratch:
        copy = store.artifacts(store.client.get_run(run_id)).download_artifacts(path, scratch)
        return Path(copy).read_bytes()


def entries(folder):
    return sorted(path.name for path in folder.iterdir())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def free_port():
    with socket.create_server((ui.HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def postgres(host=ui.HOST):
    """The URI of an empty database, on a server of Debian's postgresql package."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if programs is None and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # it refuses to be root
    with tempfile.TemporaryDirectory() as data:
        shutil.chown(data, user or os.geteuid())
        quietly = {"cwd": data, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        initdb = [programs / "initdb", "-U", "me", "-A", "trust", "-E", "UTF8", "--no-sync", "db"]
        subprocess.run(initdb, check=True, user=user, **quietly)
        with Path(data, "db/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")
        command = [programs / "postgres", "-D", "db", "-F", "-h", host, "-p", str(port), "-k", ""]
        with subprocess.Popen(command, user=user, **quietly) as server:
            try:
                ready = [programs / "pg_isready", "-q", "-h", host, "-p", str(port)]
                wait_until(lambda: subprocess.call(ready) == 0)
                yield f"postgresql://me@{host}:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)


class Server:
    """A real `mlflow server` on loopback, which can be killed and started again."""

    def __init__(self, folder):
        self.database = copy_empty_store(folder)
        self.port = free_port()
        self.uri = f"http://{ui.HOST}:{self.port}"
        self.process = None

    def start(self):
        if self.process:
            return
        command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
        command += ["--host", ui.HOST, "--port", str(self.port)]
        command += ["--backend-store-uri", Address.of_file(self.database).uri]
        self.process = subprocess.Popen(
            command,
            env=ui.server_environment() | {"MLFLOW_TRACKING_URI": ""},
            cwd=self.database.parent,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        wait_until(lambda: ui._answers(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process:
            self.signal(signal.SIGKILL)
            self.process.wait()
            self.process = None
            wait_until(lambda: not ui._answers(self.port))

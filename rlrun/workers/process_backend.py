"""Workers as local processes.

They are started by loky, which unlike `multiprocessing` does not run the user's script again, so
a script needs no `__main__` guard. Each has a pipe of its own and not a process pool, because a
pool waits for ever on a worker that is killed halfway through sending a result.
"""

import atexit
import os
import signal
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from joblib.externals.loky.backend import get_context

from rlrun.workers.host import ONE_THREAD, Host
from rlrun.workers.orphans import kill_with_descendants, wait_for_learners_end

_SECONDS_TO_CLOSE_ENVS = 1.0


class ProcessBackend:
    def open(self) -> None:
        """Local processes need nothing started."""

    def launch(self, make_actor: bytes) -> "ProcessHandle":
        return ProcessHandle(make_actor)

    def close(self) -> None:
        """Nor anything stopped."""


class ProcessHandle:
    def __init__(self, make_actor: bytes) -> None:
        self._pipe, their_pipe = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        self._process = get_context("loky").Process(
            target=_serve, args=(their_pipe, their_lifeline), env=ONE_THREAD
        )
        self._process.start()
        their_pipe.close()  # or the worker's death would not end the pipe
        their_lifeline.close()
        atexit.register(self._lifeline.close)  # Python waits for its children as it exits
        self._courier = ThreadPoolExecutor(1, "rlrun-worker")
        self._courier.submit(self._pipe.send_bytes, make_actor)

    def call(self, method: str, *arguments: Any) -> Future[bytes]:
        return self._courier.submit(self._exchange, (method, *arguments))

    def _exchange(self, request: tuple[Any, ...]) -> bytes:
        self._pipe.send(request)
        return self._pipe.recv_bytes()

    def kill(self) -> None:
        if self._process.is_alive():
            kill_with_descendants(self._process.pid)
        self._process.join()
        atexit.unregister(self._lifeline.close)
        self._lifeline.close()
        self._courier.submit(self._pipe.close)  # after any exchange that is still using it
        self._courier.shutdown(wait=False)


def _serve(pipe: Connection, lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the learner decides what Ctrl-C means
    if sys.platform != "win32":
        os.setsid()  # and what a SIGTERM to its process group means
        signal.signal(signal.SIGUSR2, lambda *_: None)  # SLURM warns every process of a job
    threading.Thread(target=_end_with_learner, args=(lifeline,), daemon=True).start()
    with suppress(EOFError, OSError):
        host = Host(pipe.recv_bytes())
        try:
            while True:
                pipe.send_bytes(host.call(*pipe.recv()))
        finally:
            host.call("close")  # the learner is gone


def _end_with_learner(lifeline: Connection) -> None:
    """The main thread may be stuck in an env, where it would never notice."""
    wait_for_learners_end(lifeline)
    time.sleep(_SECONDS_TO_CLOSE_ENVS)
    kill_with_descendants(os.getpid())

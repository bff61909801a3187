"""Ending processes that would otherwise outlive a learner that was killed.

A lifeline is a pipe on which nothing is sent. Reading it returns when the learner ends, however
that happens.
"""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
from joblib.externals.loky.backend import get_context


def wait_for_learners_end(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()


def kill_with_descendants(pid: int) -> None:
    """An env may have started a simulator."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def swept_up_if_killed(processes: set[psutil.Process], folder: Path) -> Iterator[None]:
    """If this process dies inside the block, another kills the processes and removes the folder."""
    births = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            births[process.pid] = process.create_time()
    their_lifeline, lifeline = Pipe(duplex=False)
    sweeper = get_context("loky").Process(
        target=_sweep_up, args=(their_lifeline, births, folder), daemon=True
    )
    with lifeline, their_lifeline:
        sweeper.start()
        try:
            yield
        finally:
            sweeper.terminate()
            sweeper.join()


def _sweep_up(lifeline: Connection, births: dict[int, float], folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    wait_for_learners_end(lifeline)
    for pid, birth in births.items():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if process.create_time() == birth:  # or the number has passed to another process
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)

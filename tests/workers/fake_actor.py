"""An actor with no env and no torch, whose rollouts say who made them and from what."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from rlrun.core.batch import Batch, Obs
from rlrun.core.errors import Refusal, RunError
from rlrun.core.records import Episode, Rollout
from rlrun.workers.remote import RemoteWorkers


class FakeActor:
    """Obeys `weights["order"]`, the name of one of its methods, if it holds env 0."""

    def __init__(self, ids, generation, folder=None, on_start=None):
        self.ids, self.generation, self.folder = ids, generation, folder
        self.envs, self.level = [self], 0
        if on_start:
            getattr(self, on_start)()

    def work(self, weights, rows, steps):
        if weights.get("order") and 0 in self.ids:
            getattr(self, weights["order"])()
        shape = (rows, len(self.ids), 1)
        facts = {
            "env": np.array(self.ids)[:, None],
            "version": weights["version"],
            "generation": self.generation,
            "pid": os.getpid(),
            "steps": steps,
            "threads": int(os.environ.get("OMP_NUM_THREADS", 0)),
        }
        zeros = np.zeros(shape, np.float32)
        batch = Batch(Obs(zeros), Obs(zeros), *[zeros] * 7)
        batch.extras = {name: np.full(shape, value) for name, value in facts.items()}
        events = [Episode(env, rows, {"agent": 1.0}) for env in self.ids]
        made = max(rows * len(self.ids) - weights.get("unused", 0), 1)
        return Rollout(batch, made, self.ids, events, env_seconds=self.ids[0])

    def call(self, name, by):
        self.level += by
        return [(env, self.level) for env in self.ids]

    def set(self, name, value):
        setattr(self, name, value)

    def close(self):
        if self.folder:
            Path(self.folder, f"closed-{self.ids[0]}").touch()

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def die_once(self):
        if self.generation == 0:
            self.die()

    def hang(self):
        if self.folder:
            simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            Path(self.folder, "pids").write_text(f"{os.getpid()} {simulator.pid}")
            Path(self.folder, "hanging").touch()
        ctypes.PyDLL(None).sleep(120)  # which holds the GIL

    def segfault(self):
        ctypes.string_at(0)

    def divide_by_zero(self):
        return 1 / 0

    def exit(self):
        sys.exit("the simulator gave up")

    def refuse(self):
        raise Refusal("no such env")

    def find_nan(self):
        error = RunError("the reward is NaN")
        error.step = 12
        raise error

    def warn(self):
        logging.getLogger("rlrun.envs").warning("100%% of %s", "the masks are empty")


class Learner:
    """Counts rounds as its weights' version."""

    def __init__(self, config=(), actor=(), **options):
        self.weights = {"version": 0}
        self.steps = 0
        defaults = {"backend": "process", "count": 2, "timeout": 60, "max_restarts": 3}
        self.options = {
            "mode": "synchronous",
            "num_envs": 4,
            "rollout_steps": 5,
            "total_steps": 10**9,
            **options,
        }
        self.workers = RemoteWorkers(
            partial(FakeActor, **dict(actor)),
            lambda: dict(self.weights),
            {**defaults, "address": None, **dict(config)},
            **self.options,
        )

    def __enter__(self):
        try:
            self.workers.start()
            self.workers.wait_until_ready()
        except BaseException:
            self.workers.close()
            raise
        return self

    def __exit__(self, *error):
        self.workers.close()

    def collect(self, order=None):
        self.weights["order"] = order
        rollout = self.workers.collect(self.steps)
        self.steps += rollout.steps
        self.weights["version"] += 1
        return rollout

    def finish(self):
        rollouts = []
        while self.steps < self.options["total_steps"]:
            rollouts.append(self.collect())
        return rollouts


def fact(rollout, name):
    """One value for each column."""
    return rollout.batch.extras[name][0, :, 0].tolist()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def are_gone(pids):
    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(lambda: all(map(is_gone, pids)), 30)

"""How throughput grows with workers, and how many workers one learner can serve.

Run from the repository root, on Linux: python -m tests.benchmarks.scaling [speedup] [capacity]
"""

import contextlib
import io
import sys
import tempfile
import time
from typing import ClassVar

import gymnasium
import numpy as np
import psutil

import rlrun

HERE = "tests.benchmarks.scaling"
QUIET = ["eval.every=0", "eval.episodes=1", "checkpoint.every=0"]


class Sleepy(gymnasium.Wrapper):
    """CartPole behind a simulator that takes 5 ms a step and no CPU."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


class Frames(gymnasium.Env):
    """Observations of Atari's size that cost nothing to make."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame = self.np_random.integers(0, 256, (4, 84, 84), np.uint8)
        self.steps = 0
        return self.frame, {}

    def step(self, action):
        self.steps += 1
        return self.frame, 0.0, False, self.steps == 20, {}


class Meter(rlrun.Callback):
    """Reads the kernel's counters for the learner and its one worker, at 20% and 90% of the run."""

    readings: ClassVar = []

    def on_episode_end(self, run, episode):
        if run.steps >= (0.2, 0.9, 2)[len(self.readings)] * run.config["total_steps"]:
            worker = max(psutil.Process().children(), key=lambda child: child.memory_info().rss)
            traffic, cpu = worker.io_counters(), worker.cpu_times()
            counters = traffic.write_chars, traffic.read_chars, time.process_time()
            self.readings.append(np.array([run.steps, *counters, cpu.user + cpu.system]))


def train(*overrides):
    with contextlib.redirect_stdout(io.StringIO()):
        return rlrun.train([*overrides, *QUIET])


def speedup():
    print("| Algorithm | Workers | 1 worker | 4 workers | Ratio |\n|---|---|---|---|---|")
    for algo in ("impala", "a3c"):
        for backend in ("process", "ray"):
            run = [f"algo={algo}", f"env={HERE}:Sleepy", f"workers={backend}"]
            one, four = (
                train(*run, f"workers.count={n}", f"total_steps={1280 * n}").steps_per_second
                for n in (1, 4)
            )
            row = f"| `{algo}` | `{backend}` | {one:.0f} | {four:.0f} | {four / one:.2f} |"
            print(row, flush=True)


def capacity():
    print("| Run | Bytes in | Bytes out | Learner steps/s | Worker steps/s | Workers | At 5 ms |")
    print("|---|---|---|---|---|---|---|")
    runs = {
        "`impala`, CartPole": ["algo=impala", "total_steps=200_000"],
        "`a3c`, CartPole": ["algo=a3c", "total_steps=100_000"],
        "`impala`, 4 x 84 x 84 frames": [
            *("algo=impala", f"env={HERE}:Frames", "model=cnn", "total_steps=7680")
        ],
    }
    for name, run in runs.items():
        Meter.readings.clear()
        meter = f"+callbacks.meter._target_={HERE}.Meter"
        train(*run, "workers=process", "workers.count=1", "threads=1", meter)
        steps, *totals = Meter.readings[1] - Meter.readings[0]
        bytes_in, bytes_out, learner, worker = np.array(totals) / steps
        print(
            f"| {name} | {bytes_in:,.0f} | {bytes_out:,.0f} | {1 / learner:,.0f} | "
            f"{1 / worker:,.0f} | {worker / learner:.1f} | {(worker + 0.005) / learner:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    from tests.benchmarks import scaling  # the module that the runs find by name

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in sys.argv[1:] or ["speedup", "capacity"]:
            getattr(scaling, part)()

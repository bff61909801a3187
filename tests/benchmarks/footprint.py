"""Start-up, memory, tracking's share, growth with run length, and top speed, as a Markdown table.

python -m tests.benchmarks.footprint
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import speed
from tests.benchmarks.speed import RLRUN, SOURCE
from tests.benchmarks.workloads import WORKLOADS

BARE = """
import mlflow, torch
torch.optim.Adam(torch.nn.Linear(4, 2).parameters())
print("first step", flush=True)
"""
PROBES = """
import threading, psutil, rlrun

class FirstStep(rlrun.Callback):
    def on_learn_on_batch(self, run, batch, update):
        print("first step", flush=True)
        run.stop()

class OtherThreads(rlrun.Callback):  # with inline workers, only tracking has a thread
    def seconds(self):
        threads = psutil.Process().threads()
        own = threading.get_native_id()
        return sum(t.user_time + t.system_time for t in threads if t.id != own)
    def on_run_start(self, run):
        self.before = self.seconds()
    def on_run_end(self, run):
        print("tracking thread", self.seconds() - self.before)
"""
REPLAY = """
import sys, numpy as np, psutil
from rlrun.core.batch import Batch, Obs
from rlrun.core.spec import ImageSpec, ObsSpec
from rlrun.experience.buffer import Buffer

rows, images, chunk = int(sys.argv[1]), sys.argv[2] == "images", 200
shape, dtype = ((84, 84), np.uint8) if images else ((4,), np.float32)
played = np.random.default_rng(0).integers(0, 255, (chunk + 4, 1, 1, *shape)).astype(dtype)
number, flag = np.zeros((chunk, 1, 1), np.float32), np.zeros((chunk, 1, 1), bool)
action = np.zeros((chunk, 1, 1, 1), np.int64)
before = psutil.Process().memory_info().rss
spec = ObsSpec(0, (ImageSpec((4, 84, 84), False, 255),)) if images else ObsSpec(4)
buffer = Buffer(rows, spec, envs=1, n_step=1)
for episode in range(rows // chunk):
    played.reshape(chunk + 4, -1)[:, :2] = divmod(episode, 256)  # no two episodes share a frame
    stacks = [played[shift : shift + chunk + 1] for shift in range(4)]
    frames = np.stack(stacks, -3) if images else stacks[0]
    sides = Obs(frames[:-1]), Obs(frames[1:])
    buffer.add(Batch(*sides, action, number, number, flag, flag, flag, ~flag, discount=number))
print(psutil.Process().memory_info().rss - before)
"""
NATIVE = (
    "algo=a2c ~tuned +env.kwargs.vectorization_mode=vector_entry_point num_envs=2048 "
    "algo.rollout_steps=8 algo.lr=2e-3 algo.critic_lr=2e-2 algo.lr_end=0 "
    "algo.normalize_values=true model.hidden=[32] total_steps=6e6 eval.every=0 seed=100"
)


def launch(*command, source=SOURCE):
    """The release runs in a folder of its own, since its MLflow store must be its own."""
    return speed.launch(command, "." if source == SOURCE else source / "own", 2, source)


def times_of(text, *command, source=SOURCE):
    """The seconds from the command to each line that holds the text."""
    started = time.perf_counter()
    with launch(*command, source=source) as process:
        return [time.perf_counter() - started for line in process.stdout if text in line]


def beside_release(label, measure, sources, repeats, unit="s", form=".2f"):
    """The two take turns."""
    figures = zip(*([measure(source) for source in sources] for _ in range(repeats)), strict=True)
    ours, theirs = (f"{speed.spread(x, form)} {unit}" for x in figures)
    return label, f"{ours}; the release {theirs}"


def start_up_rows():
    sources = SOURCE, speed.checked_out(speed.RELEASE, ".")
    (sources[1] / "own" / "probes.py").write_text(PROBES)
    probe = "+callbacks.probe._target_=probes.FirstStep", "eval.episodes=1"

    def first_line(text, *words):
        return lambda source: times_of(text, RLRUN, *words, source=source)[0]

    def between_jobs(source):
        times = times_of("first step", RLRUN, "-m", "seed=range(6)", *probe, source=source)
        return (times[-1] - times[0]) / 5

    def peak(source):
        return whole_run("algo=impala_softmax", source=source)[1]

    yield beside_release("`rlrun --help`", first_line("algo", "--help"), sources, 5)
    yield beside_release("A mistyped key", first_line("algo.lr", "algo.lrr=1"), sources, 5)
    first_step = first_line("first step", *probe)
    yield beside_release("First step, in a new folder", first_step, sources, 1)
    yield beside_release("First step", first_step, sources, 5)
    bare = [times_of("first step", sys.executable, "-c", BARE)[0] for _ in range(3)]
    yield "First step of a bare script", f"{speed.spread(bare, '.2f')} s"
    yield beside_release("From job to job of a sweep", between_jobs, sources, 3)
    yield beside_release("Peak memory of `algo=impala_softmax`", peak, sources, 1, "MB", ".0f")


def whole_run(*overrides, source=SOURCE):
    """Training seconds, the largest process's peak MB, the run folder and the output."""
    folder = Path(tempfile.mkdtemp(dir=".")).absolute()
    process = launch(RLRUN, *overrides, f"hydra.run.dir={folder}", source=source)
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]  # its peak covers the workers that it waited for
    result = json.loads((folder / "result.json").read_text())
    return result["steps"] / result["steps_per_second"], usage.ru_maxrss / 1e3, folder, output


def rows():
    yield from start_up_rows()

    ppo = [*WORKLOADS["ppo"].overrides.split(), "~tuned", "eval.every=0", "compile=false"]
    ppo.append("+callbacks.probe._target_=probes.OtherThreads")
    short, short_peak, folder, output = whole_run(*ppo, "total_steps=200_000")
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    shares = [line["time/logging"] for line in lines if "time/logging" in line]
    thread = float(output.partition("tracking thread")[2].split()[0])
    share = sum(shares) / len(shares) + thread / short
    yield "Tracking's share", f"{share:.1%} of a {short:.0f} s run"

    long, long_peak, _, _ = whole_run(*ppo, "total_steps=2_000_000")
    growth = f"{long / short:.1f} times the time, {long_peak / short_peak - 1:+.1%} memory"
    yield "Ten times the steps", growth

    for label, count, kind in (
        ("1M CartPole rows", 1e6, "vectors"),
        ("1M steps of four stacked frames", 1e6, "images"),
    ):
        size = int(launch(sys.executable, "-c", REPLAY, int(count), kind).communicate()[0])
        yield f"Replay of {label}", f"{size / 1e6:,.0f} MB"

    result = json.loads((whole_run(*NATIVE.split())[2] / "result.json").read_text())
    rate = f"{result['steps_per_second']:,.0f} steps/s, to a return of {result['eval_return']:.0f}"
    yield "Natively vectorised CartPole", rate


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("probes.py").write_text(PROBES)
        print("| | Measured |\n|---|---|")
        for name, figure in rows():
            print(f"| {name} | {figure} |", flush=True)

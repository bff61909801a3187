"""rlrun, through its command line with MLflow on, beside its peers. Prints a Markdown table.

python -m tests.benchmarks.speed [WORKLOAD ...] [--repeats N] [--peers PYTHON] [--first-peer]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

from tests.benchmarks.workloads import WORKLOADS

RLRUN = Path(sys.executable).with_name("rlrun")


def run(command, folder, cores):
    """The command's output, from a process held to this many cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    done = subprocess.run(
        [str(word) for word in command],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def logged(run_folder):
    return [json.loads(line) for line in (run_folder / "metrics.jsonl").read_text().splitlines()]


def time_rlrun(workload, folder, *, compiled):
    """After the warm-up, from the run's own log: its speed, and gradient steps per env step."""
    run_folder = Path(tempfile.mkdtemp(dir=folder))
    fixed = f"~tuned total_steps={workload.warm_up + workload.steps} compile={compiled} threads=1"
    quiet = f"eval.every=0 eval.episodes=1 hydra.run.dir={run_folder}"
    words = f"{workload.overrides} {fixed} {quiet}".split()
    run([RLRUN, *{word.partition("=")[0]: word for word in words}.values()], folder, workload.cores)
    speed, work = "speed/steps_per_second", "learner/gradient_steps"
    laps = [row for row in logged(run_folder) if speed in row and row["step"] >= workload.warm_up]
    seconds = sum((lap["step"] - before["step"]) / lap[speed] for before, lap in pairwise(laps))
    steps = laps[-1]["step"] - laps[0]["step"]
    return steps / seconds, (laps[-1][work] - laps[0][work]) / steps


def time_peer(python, peer, name, folder):
    workload = WORKLOADS[name]
    script = Path(__file__).with_name("peers.py")
    command = [python, script, peer, name, workload.warm_up, workload.peers[peer]]
    figures = re.findall(r"figures: (\S+) (\S+)", run(command, folder, workload.cores))[-1]
    return tuple(map(float, figures))


def measure(name, contenders, repeats):
    """Contenders take turns, so that a drift in the machine's speed falls on all alike."""
    figures = {who: [] for who in contenders}
    for _ in range(repeats):
        for who, time_once in contenders.items():
            figures[who].append(time_once())
        print(name, {who: round(runs[-1][0]) for who, runs in figures.items()}, file=sys.stderr)
    return {who: [*map(median, zip(*runs, strict=True))] for who, runs in figures.items()}


def workload_row(name, options, folder):
    workload = WORKLOADS[name]
    first, *others = workload.peers
    peers = [first] if options.first_peer else [first, *others]
    contenders = {x: partial(time_rlrun, workload, folder, compiled=x) for x in (False, True)}
    contenders |= {x: partial(time_peer, options.peers.absolute(), x, name, folder) for x in peers}
    figures = measure(name, contenders, options.repeats)
    speeds = {who: speed for who, (speed, _) in figures.items()}
    work = " / ".join(f"{1000 * figures[who][1]:.1f}" for who in (False, first))
    theirs = "; ".join(f"{peer} {speeds[peer]:,.0f}" for peer in peers)
    goal = f"{workload.compiled_target}x" if workload.compiled_target else "no slower"
    eager, compiled = (
        f"{speeds[x]:,.0f} ({speeds[x] / speeds[first]:.2f}x)" for x in (False, True)
    )
    return f"| {name} | {work} | {theirs} | {eager} | {workload.target}x | {compiled} | {goal} |"


def own_parts_row(options, folder):
    command = [sys.executable, "-m", "tests.benchmarks.own_parts", 20 * options.repeats]
    return run(command, folder, cores=1).strip()


def auto_row(options, folder):
    """Whole runs of the PPO workload: `compile=auto`, and the choice that it did not make."""

    def whole_run(steps, choice):
        run_folder, started = Path(tempfile.mkdtemp(dir=folder)), perf_counter()
        words = f"{WORKLOADS['ppo'].overrides} ~tuned total_steps={steps} compile={choice}"
        run([RLRUN, *words.split(), f"hydra.run.dir={run_folder}"], folder, cores=1)
        compiled = any(row.get("learner/compiled") for row in logged(run_folder))
        return perf_counter() - started, compiled

    whole_run(20_000, True)  # warms the compiler's cache
    results = []
    for steps in (20_000, 2_000_000):
        seconds, compiled = whole_run(steps, "auto")
        other, _ = whole_run(steps, not compiled)
        results.append(
            f"{steps:,} steps: auto {seconds:.0f} s, compile={not compiled} {other:.0f} s"
        )
    return "; ".join(results)


def main():
    rows = {name: partial(workload_row, name) for name in WORKLOADS}
    rows |= {"own": own_parts_row, "auto": auto_row}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(rows))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--first-peer", action="store_true", help="time no other peer")
    options = parser.parse_args()
    print("| Workload | Work | Peers | `compile=false` | Target | `compile=true` | Target |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.workloads or rows:
            print(rows[name](options, folder), flush=True)


if __name__ == "__main__":
    main()

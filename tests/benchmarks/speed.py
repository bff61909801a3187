"""rlrun, through its command line with MLflow on, beside its peers. Prints a Markdown table.

python -m tests.benchmarks.speed [WORKLOAD ...] [--repeats N] [--peers PYTHON]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.benchmarks.workloads import WORKLOADS

RLRUN = Path(sys.executable).with_name("rlrun")


def run(command, folder, cores):
    """The command's output, from a process held to this many cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    done = subprocess.run(
        [str(word) for word in command],
        cwd=folder,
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
    """The speed after the warm-up, from the run's own log of each interval's speed."""
    run_folder = Path(tempfile.mkdtemp(dir=folder))
    fixed = f"~tuned total_steps={workload.warm_up + workload.steps} compile={compiled} threads=1"
    quiet = f"eval.every=0 eval.episodes=1 hydra.run.dir={run_folder}"
    run([RLRUN, *f"{workload.overrides} {fixed} {quiet}".split()], folder, workload.cores)
    key = "speed/steps_per_second"
    laps = [(row["step"], row[key]) for row in logged(run_folder) if key in row]
    laps = [lap for lap in laps if lap[0] >= workload.warm_up]
    seconds = sum((step - before) / speed for (before, _), (step, speed) in pairwise(laps))
    return (laps[-1][0] - laps[0][0]) / seconds


def time_peer(python, peer, name, folder):
    workload = WORKLOADS[name]
    script = Path(__file__).with_name("peers.py")
    command = [python, script, peer, name, workload.warm_up, workload.peers[peer]]
    return float(re.findall(r"steps_per_second=(\S+)", run(command, folder, workload.cores))[-1])


def measure(name, repeats, python, folder):
    """Contenders take turns, so that a drift in the machine's speed falls on all alike."""
    workload, speeds = WORKLOADS[name], {}
    for _ in range(repeats):
        for label, compiled in (("default", False), ("compiled", True)):
            speeds.setdefault(label, []).append(time_rlrun(workload, folder, compiled=compiled))
        for peer in workload.peers:
            speeds.setdefault(peer, []).append(time_peer(python, peer, name, folder))
        print(name, {who: round(runs[-1]) for who, runs in speeds.items()}, file=sys.stderr)
    return {who: median(runs) for who, runs in speeds.items()}


def table_row(name, speeds):
    workload = WORKLOADS[name]
    base = speeds[next(iter(workload.peers))]
    peers = "; ".join(f"{peer} {speeds[peer]:,.0f}" for peer in workload.peers)
    goal = f"{workload.compiled_target}x" if workload.compiled_target else "no slower"
    cells = [f"{speeds[who]:,.0f} ({speeds[who] / base:.2f}x)" for who in ("default", "compiled")]
    return f"| {name} | {peers} | {cells[0]} | {workload.target}x | {cells[1]} | {goal} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers/bin/python"))
    options = parser.parse_args()
    print("| Workload | Peers | rlrun | Target | `compile=true` | Target |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.workloads or WORKLOADS:
            speeds = measure(name, options.repeats, options.peers.absolute(), folder)
            print(table_row(name, speeds), flush=True)


if __name__ == "__main__":
    main()

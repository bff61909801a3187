"""rlrun, through its command line with MLflow on, beside its release, a bare loop and its peers.

It prints a Markdown table. Each figure is the median over the repeats, with the lowest and highest.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from math import nan
from operator import truediv
from pathlib import Path
from statistics import median
from time import perf_counter

from tests.benchmarks.workloads import WORKLOADS

RLRUN = Path(sys.executable).with_name("rlrun")
SOURCE = Path(__file__).parents[2]
RELEASE = "fa80524"
COLUMNS = (
    *("Workload", "Contender", "Work", "Steps per second"),
    *("To the first peer", "Target", "To the release", "To the bare loop"),
)


def launch(command, folder, cores, source=SOURCE, **streams):
    """A process that is held to this many cores, and imports the rlrun in `source`."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    return subprocess.Popen(
        [str(word) for word in command],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (source, SOURCE)))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        **streams,
    )


def run(command, folder, cores, source=SOURCE):
    process = launch(command, folder, cores, source)
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{command} failed:\n{output}")
    return output


def checked_out(commit, folder):
    source = Path(tempfile.mkdtemp(dir=folder)).absolute()
    run(["git", "archive", f"--output={source}.tar", commit, "rlrun", "conf"], SOURCE, cores=1)
    run(["tar", "-xf", f"{source}.tar"], source, cores=1)
    for package in (source, SOURCE):  # as an installer does, and PYTHONDONTWRITEBYTECODE would not
        compileall.compile_dir(package / "rlrun", quiet=1)
    (source / "own").mkdir()  # to run in, since its MLflow store must be its own
    return source


def logged(run_folder):
    return [json.loads(line) for line in (run_folder / "metrics.jsonl").read_text().splitlines()]


class Contender:
    """A process that trains whenever it is given a turn; see turns.py."""

    def __init__(self, command, folder, cores, source=SOURCE, run_folder=None):
        self.process = launch(command, folder, cores, source, stdin=subprocess.PIPE)
        self.run_folder, self.speeds, self.work = run_folder, [], nan
        self.is_uncompiled = False  # its update step, whatever was asked for
        self._answer()

    def take_turn(self, seconds):
        print(seconds, file=self.process.stdin, flush=True)
        speed, self.work = map(float, self._answer())
        self.speeds.append(speed)

    def finish(self):
        """rlrun's work, and whether it did compile, are read from its own log."""
        self.process.communicate()
        if self.run_folder is not None:
            work = "learner/gradient_steps"
            rows = [row for row in logged(self.run_folder) if work in row]
            first, last = rows[len(rows) // 2 - 1], rows[-1]
            self.work = (last[work] - first[work]) / (last["step"] - first["step"])
            self.is_uncompiled = not last["learner/compiled"]

    def _answer(self):
        said = []
        for line in self.process.stdout:
            if line.startswith("figures:"):
                return line.split()[1:]
            said.append(line)
        sys.exit(f"{self.process.args} failed:\n{''.join(said)}")


def rlrun_contender(workload, folder, compiled, source=SOURCE):
    run_folder = Path(tempfile.mkdtemp(dir=folder))
    words = (
        f"{workload.overrides} ~tuned total_steps=1e9 compile={compiled} threads=1 "
        f"log.every={workload.steps // 100} checkpoint.every={workload.steps // 5} "
        "eval.every=0 eval.episodes=1 +callbacks.turns._target_=tests.benchmarks.turns.callback "
        f"+callbacks.turns.warm_up={workload.warm_up} hydra.run.dir={run_folder}"
    )
    return Contender([RLRUN, *words.split()], folder, workload.cores, source, run_folder)


def contenders_for(name, options, folder):
    """By who each is and whether it compiles. All have warmed up."""
    own, found = WORKLOADS[name], {}
    shared = own.float32_twin or name
    for compiled in (False, True):
        found["rlrun", compiled] = rlrun_contender(own, folder, compiled)
        if source := options.release:
            usual = WORKLOADS[shared]
            found["release", compiled] = rlrun_contender(usual, source / "own", compiled, source)
        if own.has_bare_loop:
            bare = [sys.executable, "-m", "tests.benchmarks.bare", name, compiled, own.warm_up]
            found["bare loop", compiled] = Contender(bare, folder, own.cores)
    for peer in own.peers if options.peers else ():
        python = [Path(options.peers).absolute(), "-m", "tests.benchmarks.peers"]
        found[peer, None] = Contender([*python, peer, shared, own.warm_up], folder, own.cores)
    return found


def spread(numbers, form):
    return f"{median(numbers):{form}} ({min(numbers):{form}} to {max(numbers):{form}})"


def workload_rows(name, options, folder):
    workload, rows = WORKLOADS[name], []
    contenders = contenders_for(name, options, folder)
    for _ in range(options.repeats or workload.repeats):
        for contender in contenders.values():
            contender.take_turn(options.seconds)
    for contender in contenders.values():
        contender.finish()

    def ratio(one, other):
        """Within each repeat."""
        if other not in contenders or one == other:
            return ""
        return spread(list(map(truediv, contenders[one].speeds, contenders[other].speeds)), ".2f")

    for key, contender in contenders.items():
        who, compiled = key
        target = workload.compiled_target if compiled else workload.target
        label = who if compiled is None else f"{who}, `compile={str(compiled).lower()}`"
        cells = [
            name,
            label + (", with an uncompiled update" if compiled and contender.is_uncompiled else ""),
            f"{1000 * contender.work:.1f}",
            spread(contender.speeds, ",.0f"),
            ratio(key, (workload.peers[0], None)),
            str(target or "") if who == "rlrun" else "",
            *(ratio(key, (other, compiled)) for other in ("release", "bare loop")),
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def own_parts_row(options, folder):
    command = [sys.executable, "-m", "tests.benchmarks.own_parts", options.repeats or 101]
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
    for steps in (20_000, 1_000_000):
        seconds, compiled = whole_run(steps, "auto")
        other, _ = whole_run(steps, not compiled)
        results.append(
            f"{steps:,} steps: auto {seconds:.0f} s, compile={not compiled} {other:.0f} s"
        )
    return "; ".join(results)


def main():
    rows = {name: partial(workload_rows, name) for name in WORKLOADS}
    rows |= {"own": own_parts_row, "auto": auto_row}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(rows))
    parser.add_argument("--repeats", type=int, help="in place of each workload's own number")
    parser.add_argument("--seconds", type=float, default=0.5, help="the least that a turn lasts")
    parser.add_argument("--release", default=RELEASE, help="a commit, or '' for none")
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="or '' for none")
    options = parser.parse_args()
    if unknown := set(options.workloads) - rows.keys():
        parser.error(f"there is no workload {min(unknown)}. Choose from {', '.join(rows)}.")
    if options.peers and not Path(options.peers).exists():
        parser.error(f"there is no {options.peers}. To go without the peers, pass --peers ''.")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    with tempfile.TemporaryDirectory() as folder:
        options.release = options.release and checked_out(options.release, folder)
        for name in options.workloads or rows:
            print(rows[name](options, folder), flush=True)


if __name__ == "__main__":
    main()

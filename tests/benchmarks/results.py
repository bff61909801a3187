"""Trains the shipped presets, and writes their rows and curves into docs/results.md.

python -m tests.benchmarks.results [ROW ...]

Each row has an MLflow experiment named after its config. Seeds that finished there are not run
again, so a stopped table picks up where it was, and a changed preset starts afresh.
"""

import hashlib
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from rlrun.config.compose import compose
from rlrun.core.errors import Refusal
from rlrun.reports.figure import draw
from rlrun.reports.report import report

DOCS = Path(__file__).parents[2] / "docs"
EVALUATION = ["eval.every=0", "eval.episodes=100"]
HEADER = [
    "| Command: `rlrun ...` | Steps | Target | Median | Met | Seeds 0, 1, ... | |",
    "|---|---|---|---|---|---|---|",
]


@dataclass(frozen=True)
class Target:
    overrides: str
    target: float
    seeds: int = 5  # three where a run takes over three minutes
    every_seed: bool = False  # the target holds for the worst seed, not only the median

    @property
    def name(self):
        return re.sub(r"\w+=|mpe/", "", self.overrides).replace(" ", "_")


TARGETS = [
    Target("algo=impala_softmax env=CartPole-v1", 475, every_seed=True),
    Target("algo=impala_softmax env=Acrobot-v1", -100),
    Target("algo=impala env=CartPole-v1", 475),
    Target("algo=a2c env=CartPole-v1", 475),
    Target("algo=a3c env=CartPole-v1", 475),
    Target("algo=ppo env=CartPole-v1", 495),
    Target("algo=ppo env=Acrobot-v1", -85),
    Target("algo=ppo env=Pendulum-v1", -200),
    Target("algo=ppo env=LunarLander-v3", 240),
    Target("algo=ppo env=cartpole_no_velocity model=lstm", 475),
    Target("algo=dqn env=CartPole-v1", 475),
    Target("algo=dqn env=Acrobot-v1", -85),
    Target("algo=dqn env=MountainCar-v0", -115),
    Target("algo=dqn env=minatar_breakout model=cnn", 8, seeds=3),
    Target("algo=sac env=Pendulum-v1", -170),
    Target("algo=td3 env=Pendulum-v1", -170),
    Target("algo=ddpg env=Pendulum-v1", -170),
    Target("algo=mappo env=mpe/simple_spread-v4", -19, seeds=3),
    Target("algo=mappo env=mpe/simple_speaker_listener-v4", -10, seeds=3),
    Target("algo=maddpg env=simple_spread_continuous", -21, seeds=3),
]


def reported(experiment):
    try:
        (row,) = report(experiment)
    except Refusal:  # nothing has run yet
        return None
    return row


def train(target):
    overrides = [*target.overrides.split(), *EVALUATION]
    config = compose(overrides, command_line=True)
    experiment = f"{target.name}_{hashlib.sha256(config.to_json().encode()).hexdigest()[:8]}"
    row = reported(experiment)
    finished = {result.seed for result in row.seeds} if row else set()
    if missing := [seed for seed in map(str, range(target.seeds)) if seed not in finished]:
        sweep = [*overrides, f"experiment={experiment}", f"seed={','.join(missing)}"]
        subprocess.run([Path(sys.executable).with_name("rlrun"), "-m", *sweep], check=True)
        row = reported(experiment)
    return row, config.values["total_steps"]


def write(target, row, steps):
    picture = f"curves/{target.name}.png"
    (DOCS / "curves").mkdir(exist_ok=True)
    draw([row]).savefig(DOCS / picture, dpi=70)
    returns = [result.final_return for result in row.seeds]
    met = (min(returns) if target.every_seed else row.median) >= target.target
    cells = [
        f"`{target.overrides}`",
        f"{steps // 1000:,}k",
        f"{target.target}{' on every seed' * target.every_seed}",
        f"{row.median:.1f}",
        "yes" if met else "**no**",
        ", ".join(f"{value:.1f}" for value in returns),
        f"[curve]({picture})",
    ]
    page = DOCS / "results.md"
    with FileLock("outputs/.results.lock"):  # rows may be run side by side
        before, table, after = re.split(r"<!-- /?table -->\n", page.read_text())
        lines = {line.split("`")[1]: line for line in table.splitlines()[len(HEADER) :]}
        lines[target.overrides] = f"| {' | '.join(cells)} |"
        rows = [lines[one.overrides] for one in TARGETS if one.overrides in lines]
        page.write_text(
            "\n".join([f"{before}<!-- table -->", *HEADER, *rows, "<!-- /table -->", after])
        )


if __name__ == "__main__":
    by_name = {target.name: target for target in TARGETS}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"No row is called {', '.join(unknown)}. The rows are: {' '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        write(by_name[name], *train(by_name[name]))

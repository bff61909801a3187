"""PPO with one part of a user's, of about the cost of the built-in one that it replaces.

python -m tests.benchmarks.own_parts ROUNDS

The differences are smaller than a shared machine's drift. So the runs take turns round by round
in one process, and each figure is the median ratio to the built-in's round of the same turn.
"""

import sys
from contextlib import ExitStack
from statistics import quantiles
from time import perf_counter

from torch import nn

import rlrun
from rlrun.algos import PPO
from rlrun.config.compose import compose
from rlrun.wiring.build import build
from rlrun.wiring.machine import torch_settings
from tests.benchmarks.workloads import WORKLOADS

HERE = "tests.benchmarks.own_parts"
PARTS = {
    "built-in": "",
    "encoder": f"model.encoder._target_={HERE}.Encoder model.hidden=[64]",
    "head": f"model.head._target_={HERE}.Head",
    "loss": f"algo._target_={HERE}.SmoothValues",
    "on_loss": f"+callbacks.own._target_={HERE}.SmallBiases",
}


class Encoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(space.shape[0], 64)

    def forward(self, obs):
        return self.layer(obs).tanh()


class Head(nn.Linear):
    def forward(self, x):
        return 0.5 * super().forward(x)


class SmoothValues(PPO):
    def value_term(self, batch, value, update):
        return nn.functional.huber_loss(value, update.target, reduction="none")


class SmallBiases(rlrun.Callback):
    def on_loss(self, run, batch, losses):
        return {"biases": rlrun.Weighted(run.model.actor[0].head.bias.square().sum(), 1e-3)}


def started_loop(part, compiled, stack):
    words = (
        f"{WORKLOADS['ppo'].overrides} ~tuned total_steps=1e9 compile={compiled} threads=1 {part}"
    )
    overrides = {word.partition("=")[0]: word for word in words.split()}
    loop = build(compose(list(overrides.values())), stack).loop
    loop.hooks.call("on_run_start")
    loop.round()
    assert loop.learner.metrics()["learner/compiled"] == compiled
    return loop


def timed_round(loop):
    started = perf_counter()
    loop.round()
    return perf_counter() - started


def shares(compiled, rounds):
    with torch_settings(), ExitStack() as stack:
        loops = {name: started_loop(part, compiled, stack) for name, part in PARTS.items()}
        turns = [{x: timed_round(loops[x]) for x in loops} for _ in range(rounds)]
    for name in list(PARTS)[1:]:
        low, middle, high = quantiles(turn["built-in"] / turn[name] for turn in turns)
        yield f"{name} {middle:.0%} (quartiles {low:.0%} and {high:.0%})"


if __name__ == "__main__":
    for choice in (False, True):
        print(f"compile={choice}:", "; ".join(shares(choice, int(sys.argv[1]))))

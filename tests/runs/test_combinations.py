"""Every pair of options trains, or is refused as docs/combinations.md says.

Every run has all the callbacks, and the runs are a covering array over the other groups.
"""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest

import rlrun
from tests.runs import running
from tests.runs.running import REPLAY_ALGOS
from tests.workers.conftest import cluster, ray_home  # noqa: F401 (fixtures)

ROOT = Path(__file__).parents[2]


def options(group):
    return sorted(path.stem for path in (ROOT / "conf" / group).glob("*.yaml"))


GROUPS = ("algo", "model", "critic", "replay", "workers")
CALLBACKS = options("callbacks")
CHOICES = [[f"{group}={option}" for option in options(group)] for group in GROUPS]


def documented_clashes():
    """Each row of the table: any option in its first cell, with any in its second."""
    clashes = set()
    for line in (ROOT / "docs/combinations.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("| `"):
            cells = [re.findall(r"`(\S+)`", cell) for cell in line.split("|")[1:3]]
            sides = [
                [first, *(f"{first.split('=')[0]}={x}" for x in rest)] for first, *rest in cells
            ]
            clashes |= set(map(frozenset, itertools.product(*sides)))
    return clashes


def pairs(row):
    return set(map(frozenset, itertools.combinations(row, 2)))


CLASHES = documented_clashes()
ROWS = {row: pairs(row) for row in itertools.product(*CHOICES)}


def covering_rows():
    """Greedy, with the costly workers first, so that each algorithm meets them only once."""
    allowed = {row: held for row, held in ROWS.items() if not held & CLASHES}
    left, chosen = set().union(*allowed.values()), []
    for workers in ("workers=ray", "workers=process", "workers=inline"):
        rows = [row for row in allowed if workers in row]
        while own := {pair for pair in left if workers in pair or workers == "workers=inline"}:
            chosen.append(max(rows, key=lambda r: (len(ROWS[r] & own), len(ROWS[r] & left))))
            left -= ROWS[chosen[-1]]
    return chosen


COVER = covering_rows()


def overrides(row):
    """The row's choices, with an env and small settings that suit them."""
    algo, model, _, replay, workers = (word.partition("=")[2] for word in row)
    words = [*row[1:], "total_steps=40", "eval.episodes=1", "eval.every=40"]
    continuous = algo in ("sac", "td3", "ddpg")
    if algo in ("mappo", "maddpg") and model != "cnn" and replay != "until_success":
        words.append("env=hidden_state")
        observations, states = np.zeros((2, 2)), np.zeros((2, 4))
    else:
        words.append(f"+env.kwargs={{continuous:{continuous},image:{model == 'cnn'}}}")
        observations = np.ones((2, 10, 10, 1), np.uint8) if model == "cnn" else np.ones((2, 2))
        states = np.zeros((2, 2))
    if model in ("lstm", "gru"):
        words.append("model.memory=8")
    if algo in REPLAY_ALGOS:
        words.append("algo.warmup_steps=10")
    if workers != "inline":
        words.append("workers.count=1")

    words.append(f"callbacks=[{','.join(CALLBACKS)}]")
    for name, array in (("observations", observations), ("states", states)):
        np.save(name, array)
        words.append(f"callbacks.extra_observations.{name}={Path(f'{name}.npy').absolute()}")
    words += ["callbacks.extra_observations.values=[1,2]", "callbacks.grad_flow.every=1"]
    words += ["callbacks.stop_at_return.threshold=1000", *running.callback("Moved")]
    return running.tiny(algo, *words)


def test_every_pair_is_either_trained_or_documented_as_refused():
    trained = set().union(*map(pairs, COVER))
    assert trained | CLASHES == set().union(*ROWS.values())
    assert not trained & CLASHES


@pytest.mark.parametrize("row", COVER, ids=lambda row: "-".join(x.partition("=")[2] for x in row))
def test_options_that_combine_train(row, untracked, forked_workers, request):
    words = overrides(row)
    if "workers=ray" in row:
        words.append(f"workers.address={request.getfixturevalue('cluster').address}")
    result = rlrun.train(words)
    assert result.status == "FINISHED"
    assert math.isfinite(result.eval_return)
    loop = running.saved(result.run_dir, "training")["loop"]
    assert loop["learner"]["algorithm"]["updates"] >= 3
    assert loop["hooks"]["log_values"]["table"]["value"]
    assert running.curve(result.run_dir, "moved")[0][1] > 0
    logged = (result.run_dir / "metrics.jsonl").read_text()
    for name in ("loss/extra_values", "loss/curiosity_forward", "grad/"):
        assert f'"{name}' in logged


def test_options_that_clash_are_refused_by_name(untracked):
    for clash in sorted(CLASHES, key=sorted):
        rows = [row for row in ROWS if ROWS[row] & CLASHES == {clash} and "workers=inline" in row]
        with pytest.raises(rlrun.Refusal) as refusal:
            rlrun.train(overrides(rows[0]))
        assert all(choice in str(refusal.value) for choice in clash), refusal.value
    assert not (untracked / "outputs").exists()

"""A run folder of the first release, whose store is gone. Never regenerate it.

That release let gradients into burn-in rows, so the `resumed` answers are from its code with the
carry detached there.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun.cli.main import main
from rlrun.runs.resume import resume
from tests.runs import running

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def stored(tracked):
    folder = shutil.copytree(FIXTURES / "format_1", tracked / "stored")
    return folder, json.loads((folder / "known.json").read_text())


def assert_acts_as_known(agent, observations, known):
    agent.reset()
    for obs, action, value in zip(observations, known["actions"], known["values"], strict=True):
        assert agent.value(np.float32(obs)) == pytest.approx(value, rel=1e-3, abs=1e-4)
        assert agent.act(np.float32(obs)) == action


def test_a_stored_run_loads_and_evaluates(stored, capsys):
    folder, known = stored
    for checkpoint in ("final", "best"):
        agent = rlrun.load(folder, checkpoint)
        assert_acts_as_known(agent, known["observations"], known[checkpoint])
    assert main(["eval", str(folder)]) == 0
    assert f"{running.result_json(folder)['eval_return']:.2f}" in capsys.readouterr().out


def test_a_stored_run_resumes(stored, capsys):
    folder, known = stored
    before = running.curve(folder, "replay/stored")
    result = resume(folder, [f"total_steps={known['resumed']['steps']}"])
    assert (result.status, result.steps) == ("FINISHED", known["resumed"]["steps"])
    assert "did not come back" not in capsys.readouterr().err
    assert_acts_as_known(rlrun.load(folder), known["observations"], known["resumed"])
    assert running.curve(folder, "replay/stored") == [*before, (result.steps, result.steps)]


def test_a_stored_recipe_runs(stored):
    folder, _ = stored
    assert rlrun.train([f"recipe={folder / 'recipe.yaml'}", "total_steps=40"]).steps == 40

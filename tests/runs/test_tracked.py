"""Runs with a real MLflow store."""

import shutil

import numpy as np
import pytest
import torch

import rlrun
from rlrun.runs.resume import resume
from tests.runs import running
from tests.runs.running import TOYS, curve, differences, train
from tests.tracking import stores

pytestmark = pytest.mark.usefixtures("tracked")
OBS = np.array([0.5, 0.2], np.float32)


def run_ids():
    client = stores.client()
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return [run.info.run_id for run in client.search_runs(experiments)]


def test_a_finished_run_is_extended_in_the_same_mlflow_run():
    first = train("a2c", "total_steps=1000", "algo.rollout_steps=25", "log.every=250")
    second = resume(first.run_id, ["total_steps=2000"])
    assert (second.run_dir, second.steps) == (first.run_dir, 2000)
    assert run_ids() == [first.run_id] == [second.run_id]
    assert stores.status(first.run_id) == "FINISHED"
    assert [step for step, _ in stores.points(first.run_id, "loss/value")] == [
        *range(250, 2001, 250)
    ]
    assert stores.points(first.run_id, "eval/return") == [
        (1000, first.eval_return),
        (2000, second.eval_return),
    ]
    assert b'"steps": 2000' in stores.artifact(first.run_id, "result.json")


def test_a_moved_folder_loads_and_resumes(workdir):
    result = train()
    value = rlrun.load(result.run_dir).value(OBS)
    moved = shutil.move(result.run_dir, workdir / "my runs é" / "moved")
    assert rlrun.load(moved).value(OBS) == value
    assert resume(moved, ["total_steps=220"]).run_id == result.run_id
    assert stores.points(result.run_id, "eval/return")[-1][0] == 220
    assert not result.run_dir.exists()


def test_a_run_id_serves_where_the_folder_is_gone(workdir):
    result = train("dqn", "eval.every=50")
    values = {kind: rlrun.load(result.run_dir, kind).value(OBS) for kind in ("final", "best")}
    kept = shutil.move(result.run_dir, workdir / "kept")
    assert {kind: rlrun.load(result.run_id, kind).value(OBS) for kind in values} == values

    downloaded = resume(result.run_id, ["total_steps=240"])
    assert downloaded.run_id == result.run_id
    resume(kept, ["total_steps=240"])
    assert differences(kept, downloaded.run_dir) == []
    steps = [step for step, _ in stores.points(result.run_id, "replay/stored")]
    assert steps == [*range(20, 241, 20)]


def test_a_failed_run_keeps_its_metrics_and_its_checkpoint(workdir):
    env = [f"env={TOYS}:Poisoned", "+env.kwargs={where:reward,value:'nan',at:62}"]
    with pytest.raises(rlrun.RunError):
        train("a2c", *env, "checkpoint.every=50")
    folder = running.only_run(workdir)
    result = running.result_json(folder)
    assert (result["status"], result["steps"], result["eval_return"]) == ("FAILED", 120, None)
    assert stores.status(result["run_id"]) == "FAILED"
    assert stores.points(result["run_id"], "loss/value") == curve(folder, "loss/value")
    assert running.steps_of(folder, "loss/value") == [*range(20, 121, 20)]
    value = rlrun.load(folder).value(OBS)
    shutil.rmtree(folder)
    assert rlrun.load(result["run_id"]).value(OBS) == value


def test_a_refusal_creates_no_run(workdir):
    with pytest.raises(rlrun.Refusal):
        train("dqn", "env=Pendulum-v1")
    assert run_ids() == []
    assert [path for path in (workdir / "outputs").iterdir() if path.is_dir()] == []


def test_an_odd_metric_never_costs_the_others(script, capsys):
    numbers = {"int": 3, "bool": True, "numpy": np.float32(0.5), "tensor": torch.ones(1) * 2}
    odd_names = {"a (b) 100%": 1, "é\n": 1, "x" * 300: 1, "": 1, "../up": 1, 7: 1, "step": 1}
    odd_values = {"nan": np.nan, "text": "high", "none": None, "list": [1, 2], "array": np.ones(2)}

    def log(run):
        run.log(odd_names | odd_values | numbers | {"mean": run.steps})

    result = train("a2c", "total_steps=40", *script(learn=log))
    assert stores.points(result.run_id, "mean") == [(20, 15), (40, 35)]
    logged = stores.client().get_run(result.run_id).data.metrics
    assert {name: logged[name] for name in numbers} == dict(
        zip(numbers, [3, 1, 0.5, 2], strict=True)
    )
    assert len([name for name, value in logged.items() if value == 1]) >= len(odd_names) + 1
    assert not odd_values.keys() & logged.keys()
    warnings = capsys.readouterr().err
    assert [warnings.count(repr(name)) for name in odd_values] == [1] * len(odd_values)

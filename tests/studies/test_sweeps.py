import shlex
import signal
from types import SimpleNamespace
from unittest.mock import call

import pytest

from rlrun.cli.main import main


def configs(api):
    return [run.args[0] for run in api.run.call_args_list]


def names(api):
    return [run.kwargs["name"] for run in api.run.call_args_list]


def result(eval_return=1.0, signal=None):
    return SimpleNamespace(eval_return=eval_return, signal=signal)


def test_a_grid_has_one_parent_and_children_named_by_what_differs(api, workdir):
    assert main(["algo=ppo,sac", "experiment=é", "-m", "seed=range(2)", "~tuned"]) == 0
    assert names(api) == [f"algo={a} seed={s}" for a in ("ppo", "sac") for s in (0, 1)]
    assert [config.choices["env"] for config in configs(api)[1:3]] == ["CartPole-v1", "Pendulum-v1"]
    assert {run.kwargs["parent_id"] for run in api.run.call_args_list} == {"parent"}
    assert {run.kwargs["parallel_jobs"] for run in api.run.call_args_list} == {1}
    assert api.mock_calls[0].args[:2] == ("é", "sweep algo=ppo,sac seed=range(2)")
    (folder,) = (workdir / "outputs").iterdir()
    assert api.mock_calls[-2:] == [
        call.end_sweep("parent", "FINISHED"),
        call.report_sweep("parent", folder),
    ]
    assert [path.name for path in workdir.iterdir()] == ["outputs"]


def test_a_failed_job_does_not_stop_the_others(api, capsys):
    api.run.side_effect = [result(), ZeroDivisionError("mine"), result()]
    assert main(["-m", "seed=0,1,2"]) == 1
    assert [config.values["seed"] for config in configs(api)] == [0, 1, 2]
    assert "ZeroDivisionError: mine" in capsys.readouterr().err
    api.end_sweep.assert_called_once_with("parent", "FAILED")
    api.report_sweep.assert_called_once()


@pytest.mark.parametrize("words", [["-m", "seed=0,1,2"], ["recipe=search"]])
def test_a_signal_stops_the_sweep(words, api):
    api.run.side_effect = [result(), result(None, signal.SIGTERM), result()]
    assert main(words) == 143
    assert api.run.call_count == 2
    api.end_sweep.assert_called_once_with("parent", "KILLED")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("algo=ppo,dqn replay=uniform", "1 of its 2 jobs cannot run. Add --skip-refused"),
        ("env=CartPole-v1,Acrobat-v1", "Did you mean Acrobot-v1?"),
        ("seed=0,1 algo.lrr=1 --skip-refused", "Did you mean algo.lr?"),
        ("algo.lr=interval(0,1)", "recipe=search"),
        ("recipe=search algo.gamma=interval(0.5,2.0)", "algo.gamma=2.0"),
        ("recipe=search hydra.sweeper.n_trails=2", "n_trails"),
        ("recipe=search hydra.sweeper.n_jobs=0", "at least 1"),
        ("seed=range(0,1000000000)", "5,000 jobs"),
        ("seed=range(3,3)", "no values"),
        ("experiment=a,b", "one experiment"),
        ("seed=0,1 hydra.run.dir=x", "hydra.sweep.dir"),
        ("hydra.verbose=true,false", "cannot be swept"),
    ],
)
def test_a_refused_sweep_leaves_nothing(words, said, api, workdir, capsys):
    assert main(["-m", *words.split()]) == 2
    assert said in capsys.readouterr().err
    assert api.mock_calls == []
    assert list(workdir.iterdir()) == []


def test_jobs_that_clash_can_be_skipped(api, capsys):
    assert main(["-m", "algo=ppo,dqn", "replay=glob([none,uniform])", "--skip-refused"]) == 0
    assert names(api) == ["algo=ppo replay=none", "algo=dqn replay=uniform"]
    assert capsys.readouterr().err.count("Skipped") == 2


def test_recipes_lists_and_text_can_be_swept(api, workdir):
    (workdir / "été.yaml").write_text("seed: 5")
    (workdir / "b c.yml").write_text("seed: 6")
    words = ["recipe=été.yaml,b c.yml", "model.hidden=[1],[2,3]", r"experiment=\${x}"]
    assert main(["-m", *words]) == 0
    values = [config.values for config in configs(api)]
    assert [(v["seed"], v["model"]["hidden"]) for v in values[1:3]] == [(5, [2, 3]), (6, [1])]
    assert values[0]["experiment"] == "${x}"


def test_a_recipe_can_be_a_grid(api, workdir):
    text = "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      seed: 1, 2\n      algo.lr: 1,2"
    (workdir / "grid.yaml").write_text(text)
    assert main(["recipe=grid.yaml", "algo.lr=0.5"]) == 0
    assert names(api) == ["seed=1", "seed=2"]
    assert configs(api)[0].values["algo"]["lr"] == 0.5


def test_a_typed_sweep_dir_holds_the_runs_once(api, workdir):
    words = ["-m", "seed=4,5", "hydra.sweep.dir=all/${experiment}"]
    assert main(words) == 0
    assert [config.run_dir for config in configs(api)] == [workdir / f"all/rlrun/{n}" for n in "01"]
    assert main(words) == 2
    api.start_sweep.assert_called_once()


@pytest.mark.parametrize("recipe", ["search", "mine.yaml"])
def test_a_search_survives_a_failure_and_prints_the_best_command(recipe, api, workdir, capsys):
    (workdir / "mine.yaml").write_text("recipe: search\nnum_envs: 3")
    api.run.side_effect = [
        RuntimeError("bad trial"),
        result(2.0),
        result(9.0),
        result(4.0),
        result(),
    ]
    words = ["algo=dqn", "algo.gamma=0.5", "experiment=l'été 2", "~tuned"]
    assert main([f"recipe={recipe}", "hydra.sweeper.n_trials=4", *words]) == 0
    assert len({config.values["algo"]["lr"] for config in configs(api)}) == 4
    assert all(name.startswith("algo.lr=") and " " not in name for name in names(api))
    api.end_sweep.assert_called_once_with("parent", "FINISHED")
    *_, summary, command = capsys.readouterr().out.splitlines()
    assert "3 finished trials (1 failed)" in summary
    assert main(shlex.split(command)[1:]) == 0
    assert len(configs(api)) == 5
    assert configs(api)[4].values == configs(api)[2].values
    assert configs(api)[4].values["algo"]["gamma"] == 0.5
    (folder,) = (workdir / "outputs").iterdir()
    assert "best_value: 9.0" in (folder / "optimization_results.yaml").read_text()


def test_a_search_in_which_every_trial_fails_fails(api, capsys):
    api.run.side_effect = RuntimeError("bad trial")
    assert main(["recipe=search", "hydra.sweeper.n_trials=2"]) == 1
    assert "No trial finished" in capsys.readouterr().err
    api.end_sweep.assert_called_once_with("parent", "FAILED")

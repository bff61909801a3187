import csv
import io
import itertools
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrun.core.errors import Refusal
from rlrun.reports.curves import align, curve_of
from rlrun.reports.figure import draw_curves
from rlrun.reports.groups import group_runs
from rlrun.reports.report import report, report_sweep
from rlrun.reports.rows import summarize
from rlrun.tracking.listing import RunRecord
from rlrun.tracking.sweep import start_sweep
from rlrun.tracking.tracker import Tracker
from tests.tracking.stores import artifact, client, copy_empty_store, start

_ids = itertools.count()


def record(seed=0, final=1.0, *, status="FINISHED", params=None, curve=(), **tags):
    params = {"seed": str(seed), "init_digest": "None", "env.id": "CartPole-v1", **(params or {})}
    curve = [] if final is None or status != "FINISHED" else list(curve) or [(20, final)]
    tags = {"algo": "ppo", **tags}
    return RunRecord(str(next(_ids)), status, params, tags, last_step=20, curve=curve)


def row_of(*runs):
    (group,) = group_runs(runs)
    return summarize(group)


def labels(*runs):
    return [group.label for group in group_runs(runs)]


@pytest.mark.parametrize(
    ("returns", "iqm", "interval", "median"),
    [([7], 7, None, 7), ([1, 3] * 4 + [2], 2, None, 2), ([500] * 10, 500, (500, 500), 500)],
)
@pytest.mark.filterwarnings("error")
def test_statistics_of_few_or_equal_seeds(returns, iqm, interval, median):
    row = row_of(*itertools.starmap(record, enumerate(returns)))
    assert (row.iqm, row.interval, row.median) == (iqm, interval, median)


def test_the_interquartile_mean_ignores_outliers_and_order():
    runs = list(itertools.starmap(record, enumerate([1000, 2, 3, 4, 11, 0, 12, -1000] * 2)))
    row = row_of(*runs)
    assert (row.iqm, row.median) == (5, 3.5)
    assert row.interval == row_of(*reversed(runs)).interval


def test_the_interval_is_at_95_percent():
    # Of 400 fair coins, the middle half's mean has twice the mean's deviation: 2 * 0.025.
    row = row_of(*(record(seed, seed % 2) for seed in range(400)))
    assert row.interval == pytest.approx((0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05), abs=0.008)


def test_only_finished_runs_count_and_each_seed_once():
    row = row_of(
        record(0, 100),
        record(0, 1),
        record(1, 3),
        record(2, 100, status="FAILED"),
        record(3, 100, status="KILLED"),
        record(4, None, status="RUNNING"),
        record(5, None),
        record(1, None, status="RUNNING"),
        record(3, None, status="KILLED"),
        record(6, None, status="KILLED"),
        record(6, None, status="FAILED"),
        record(6, 2),
    )
    assert [(seed.seed, seed.final_return) for seed in row.seeds] == [("0", 1), ("1", 3), ("6", 2)]
    assert (row.failed, row.unfinished, row.unmeasured, row.repeated, row.iqm) == (1, 2, 1, 1, 2)


def test_envs_are_never_mixed():
    variants = [
        {"env.kwargs": "{}", "env.wrappers": "[]"},
        {"env.kwargs.g": "9", "env.wrappers": "[]"},
        {"env.kwargs": "{}", "env.wrappers": "['m:W']"},
        {"env.id": "Acrobot-v1", "env.kwargs.g": "1"},
    ]
    groups = group_runs([record(params=params) for params in variants])
    names = ["Acrobot-v1", "CartPole-v1", "CartPole-v1 g=9", "CartPole-v1 wrappers=['m:W']"]
    assert [(group.env, group.label) for group in groups] == [(name, "algo=ppo") for name in names]


def test_labels_name_the_choice_and_not_what_follows_from_it():
    many = {f"algo.k{index}": "1" for index in range(12)}
    assert labels(
        record(params={"algo.lr": "1"}, replay="none"),
        record(params={"algo.lr": "2"}, replay="none"),
        record(params=many, algo="dqn", replay="uniform"),
        record(params=many | {"replay.alpha": "1"}, algo="dqn", replay="prioritized"),
    ) == [
        "algo=dqn replay=prioritized",
        "algo=dqn replay=uniform",
        "algo=ppo algo.lr=1",
        "algo=ppo algo.lr=2",
    ]
    assert labels(record(), record(params=many, recipe="mine")) == [
        "algo=ppo recipe=mine",
        "algo=ppo recipe=none",
    ]
    assert labels(record(), record(params=many))[0] == "algo=ppo algo.k0=1 (+11 more)"
    assert labels(record(0), record(1, recipe="outputs/run/recipe.yaml")) == ["algo=ppo"]


def test_a_part_that_only_some_runs_have_is_named_once():
    without, own = {"model.encoder": "None"}, {"model.encoder._target_": "mine.Encoder"}
    assert labels(record(params=without), record(params=own)) == [
        "algo=ppo model.encoder._target_=mine.Encoder",
        "algo=ppo model.encoder._target_=unset",
    ]


_values = st.sampled_from(["1", "2", "unset", "x" * 40 + "1" + "x" * 40, "x" * 81])
_keys = st.sampled_from(["a", "b", "c", "d", "e", "env.kwargs.k"])


@given(st.lists(st.dictionaries(_keys, _values), min_size=1, max_size=8))
def test_each_config_has_one_group_with_a_name_of_its_own(configs):
    groups = group_runs([record(seed, params=config) for config in configs for seed in (0, 1)])
    assert len(groups) == len({frozenset(config.items()) for config in configs})
    assert len({(group.env, group.label) for group in groups}) == len(groups)


def test_curves_are_aligned_and_an_early_stop_keeps_its_last_value():
    row = row_of(record(0, curve=[(0, 0), (20, 20)]), record(1, curve=[(10, 0), (30, 40)]))
    steps, returns = align(row)
    assert steps.tolist() == [10, 20, 30]
    assert returns.tolist() == [[10, 0], [20, 20], [20, 40]]


@pytest.mark.filterwarnings("error")
def test_the_figure_has_a_panel_per_env_and_a_band_or_the_runs_themselves():
    odd = {"env.id": "$\\nosuch_{$", "x": "$\\nosuch{$"}
    runs = [record(seed, curve=[(1, seed), (2, 2 + seed)]) for seed in (0, 1)]
    runs += [record(seed, algo="ten", curve=[(1, seed), (2, 0)]) for seed in range(10)]
    runs += [record(params=odd, curve=[(1, 1)]), record(params=odd | {"x": ""}, status="FAILED")]
    figure = draw_curves([curve_of(summarize(group)) for group in group_runs(runs)], "return")
    figure.savefig(io.BytesIO())
    single, double = figure.axes
    assert (len(single.collections), len(double.collections)) == (0, 1)
    drawn = [line.get_ydata().tolist() for line in double.get_lines()]
    assert drawn == [[0.5, 2.5], [0, 2], [1, 3], [4.5, 0]]
    assert "1 failed" in " ".join(text.get_text() for text in figure.legends[0].get_texts())


def train(name, seed, final, status="FINISHED", *, steps=20, env="CartPole-v1", **where):
    params = {"seed": seed, "total_steps": steps, "env": {"id": env}, "init_digest": None}
    tracker, folder = start(name, params=params, tags={"algo": "ppo"}, **where)
    tracker.log(20, {"eval/return": final, "episode/return": final - 1})
    tracker.log(10, {"eval/return": 999, "episode/return": 0})
    tracker.finish(status)
    return tracker.run_id, folder


def test_report_of_an_experiment_with_odd_names(workdir, capsys):
    copy_empty_store(workdir / "outputs")
    where = {"experiment": '../it\'s `a` 100% "test"', "env": "=[/red]|*x*:smile:"}
    train("a", 0, 10, **where)
    _, resumed = train("b", 1, 20, steps=10, **where)
    Tracker.reopen(resumed, params={"total_steps": 20}).finish("FINISHED")
    train("c", 2, math.nan, "FAILED", **where)
    client().delete_run(train("deleted", 3, 0, **where)[0])
    train("other", 4, 0)

    (row,) = report(where["experiment"], ["metric=episode/return"])
    assert row.iqm == 14
    assert [seed.curve for seed in row.seeds] == [[(10, 0), (20, 9)], [(10, 0), (20, 19)]]
    (row,) = report(where["experiment"])
    assert [seed.curve for seed in row.seeds] == [[(10, 999), (20, 10)], [(10, 999), (20, 20)]]
    with pytest.raises(Refusal, match="The nearest are: episode/return"):
        report(where["experiment"], ["metric=episode/retrun"])
    printed = " ".join(capsys.readouterr().out.split())
    assert where["env"] in printed
    assert "algo=ppo 20 2 1 0 15 15" in printed
    assert "algo=ppo 10, 20" in printed
    (folder,) = Path("outputs/reports").iterdir()
    line = r"| =\[/red\]\|\*x\*:smile: | algo=ppo | 20 | 2 | 1 | 0 | 15 | 15 |"
    assert line in (folder / "report.md").read_text().splitlines()
    (saved,) = csv.DictReader((folder / "report.csv").read_text().splitlines())
    assert (saved["env"], saved["iqm"], saved["failed"]) == ("'" + where["env"], "15.0", "1")
    runs = csv.DictReader((folder / "runs.csv").read_text().splitlines())
    assert [(x["group"], x["seed"], x["steps"], x["value"], x["counted"]) for x in runs] == [
        ("algo=ppo", "0", "20", "10.0", "True"),
        ("algo=ppo", "1", "20", "20.0", "True"),
        ("algo=ppo", "2", "10", "", "False"),
    ]
    assert (folder / "report.png").read_bytes().startswith(b"\x89PNG")


def test_report_of_a_sweep_is_logged_to_its_parent(workdir):
    copy_empty_store(workdir / "outputs")
    parent = start_sweep("rlrun", "sweep", {})
    assert report_sweep(parent, workdir / "sweep") == []
    train("a", 0, 10, parent_id=parent)
    train("b", 1, 30, parent_id=parent, experiment="elsewhere")
    train("outsider", 2, 1000)
    (row,) = report_sweep(parent, workdir / "sweep")
    assert row.iqm == 20
    page = client().get_run(parent).data.tags["mlflow.note.content"]
    assert "&emsp; | ".join(["algo=ppo", "20", "2", "0", "0", "20", "20 |"]) in page
    assert "| --- | --- | ---: | ---: |" in page and "path=report.png" in page
    for name in ("report.md", "report.csv", "report.png", "report.pdf", "report.tex", "runs.csv"):
        assert artifact(parent, name) == (workdir / "sweep" / name).read_bytes()


def test_nothing_to_report(workdir, caplog):
    with pytest.raises(Refusal, match="no MLflow store"):
        report()
    assert report_sweep("a" * 32, workdir) == []
    assert "report is incomplete" in caplog.text
    assert not list(workdir.iterdir())
    copy_empty_store(workdir / "outputs")
    start_sweep("rlrun", "only a parent", {})
    with pytest.raises(Refusal, match=r"no experiment 'rlrum'\. Name one of: rlrun"):
        report("rlrum")
    with pytest.raises(Refusal, match="has no runs"):
        report()


@pytest.mark.parametrize("link", ["outputs/reports", "outputs/reports/rlrun"])
def test_a_report_is_never_written_through_a_link(workdir, link):
    copy_empty_store(workdir / "outputs")
    train("a", 0, 10)
    (workdir / "mine").mkdir()
    (workdir / "mine/report.md").write_text("mine")
    Path(link).parent.mkdir(exist_ok=True)
    Path(link).symlink_to(workdir / "mine")
    with pytest.raises(Refusal, match=f"{link} is a link"):
        report()
    assert [path.read_text() for path in (workdir / "mine").iterdir()] == ["mine"]

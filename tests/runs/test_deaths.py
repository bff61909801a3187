"""Envs that exit, crash, hang or wander off: the run says what happened."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rlrun
from rlrun.config.compose import compose
from rlrun.envs.spaces.checks import LOOKS
from rlrun.runs.train import run_in
from rlrun.training import watchdog
from tests.runs import running
from tests.runs.running import TOYS, callback, differences, result_json, tiny, train
from tests.runs.toys import Scripted
from tests.tracking import stores


def faulty(fault, at=8):
    """Each env has five steps in a round, and an evaluation's has thirteen."""
    return [f"env={TOYS}:Faulty", f"+env.kwargs={{fault:{fault},at:{at}}}", "env.trial_steps=0"]


def test_an_env_that_exits_fails_the_run(untracked):
    with pytest.raises(rlrun.RunError, match=r"toys\.py called sys\.exit\(0\)"):
        train("a2c", *faulty("exit"))
    assert result_json(running.only_run(untracked))["status"] == "FAILED"


@pytest.mark.parametrize(
    ("at", "total", "saved"),
    [(8, 200, []), (LOOKS + 8, 400, []), (8, 10, [10])],
    ids=["first_steps", "plain_segment", "evaluation"],
)
@pytest.mark.slow
def test_an_env_that_hangs_times_out(untracked, at, total, saved, monkeypatch):
    monkeypatch.setattr(watchdog, "_TICK", 0.1)
    with pytest.raises(rlrun.RunError, match=r"silent for over 2 s.*workers\.timeout"):
        train("a2c", *faulty("sleep", at), f"total_steps={total}", "workers.timeout=2")
    folder = running.only_run(untracked)
    assert (result_json(folder)["status"], running.saved_steps(folder)) == ("FAILED", saved)
    assert "time.sleep(600)" in (folder / "rlrun.log").read_text()


def test_an_env_that_hangs_in_its_trial_times_out_too(untracked, monkeypatch):
    monkeypatch.setattr(watchdog, "_TICK", 0.1)
    with pytest.raises(rlrun.RunError, match=r"silent for over 1 s, at line \d+ of \S+toys\.py"):
        train("a2c", *faulty("sleep"), "env.trial_steps=12", "workers.timeout=1")


@pytest.mark.slow
def test_a_crash_in_native_code_is_recorded(tracked):
    done = subprocess.run(
        [Path(sys.executable).with_name("rlrun"), *tiny("a2c", *faulty("segfault", at=13))],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,  # which waits for whoever else holds the pipes
        text=True,
    )
    assert done.returncode == -signal.SIGSEGV
    folder = running.only_run(tracked)
    result = result_json(folder)
    assert (result["status"], result["steps"]) == ("FAILED", 20)
    assert stores.status(result["run_id"]) == "FAILED"
    assert stores.points(result["run_id"], "loss/value") == running.curve(folder, "loss/value")
    for said in (done.stderr, stores.artifact(result["run_id"], "rlrun.log").decode()):
        assert "Segmentation fault" in said
        assert "toys.py" in said


@pytest.mark.slow
def test_a_process_that_holds_the_gil_past_its_heartbeat_is_aborted():
    script = """
import ctypes, sys
from rlrun.system.supervisor import Supervisor
supervisor = Supervisor()
supervisor.after_crash([sys.executable, "-c", "pass"])
supervisor.heartbeat(0.1)
ctypes.PyDLL(None).sleep(600)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == -signal.SIGABRT
    assert "stuck in native code" in done.stderr
    assert "line 7 in <module>" in done.stderr


def test_code_that_changes_directory_moves_no_output(tracked, script, monkeypatch):
    (tracked / "away").mkdir()
    monkeypatch.setattr(Scripted, "on_setup", lambda *_: os.chdir("away"))
    overrides = [*faulty("chdir", at=2), *script(), "total_steps=10"]
    result = rlrun.resume(train("a2c", *overrides).run_dir, ["total_steps=20"])
    assert Path.cwd() == tracked
    assert result.run_dir.parent == tracked / "outputs"
    assert not list((tracked / "away").iterdir())
    assert stores.points(result.run_id, "eval/return")[-1][0] == 20


def test_a_job_is_started_preempted_paused_and_finished_in_one_folder(untracked, capsys):
    overrides = ["eval.every=50", *callback("Signal", at=30, name="SIGUSR2")]
    config, folder = compose(tiny("a2c", *overrides)), untracked / "job"
    ends = [run_in(folder, config, pause_at=at) for at in (70, 70, 70, 200, None)]
    assert [(end.status, end.steps, end.signal) for end in ends] == [
        ("KILLED", 30, signal.SIGUSR2),
        *[("KILLED", 100, None)] * 2,
        *[("FINISHED", 200, None)] * 2,
    ]
    assert "PAUSED at 100 steps" in capsys.readouterr().out
    whole = train("a2c", "eval.every=50", *callback("Signal", at=999, name="SIGUSR2"))
    assert differences(whole.run_dir, folder) == []

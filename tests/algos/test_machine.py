import pytest
from torch import nn

from rlrun.core.errors import Refusal
from rlrun.wiring.machine import fitting_threads
from tests.cases.toys import Noise
from tests.harness import start


@pytest.mark.parametrize(("asked", "threads"), [("", 8), ("3", 3), ("2,1", 2), ("64", 8)])
def test_omp_num_threads_caps_the_threads_that_are_chosen(monkeypatch, asked, threads):
    monkeypatch.setattr("joblib.cpu_count", lambda: 32)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert fitting_threads(nn.Linear(2000, 1000, device="meta"), 1) == threads
    assert fitting_threads(nn.Linear(64, 64), 1) == 1


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("ppo", {"algo.rollout_steps": 10**7}, r"rollout of 30,000,000 steps needs 1\.2 GB"),
        ("a2c", {"algo.rollout_steps": 10**6, "model.hidden": [64]}, "Lower algo.rollout_steps"),
        ("dqn", {"algo.batch_size": 10**6, "model.hidden": [512]}, "step on 1,000,000 rows"),
    ],
)
def test_a_rollout_or_a_step_that_cannot_fit_is_refused(monkeypatch, algo, settings, message):
    monkeypatch.setattr("rlrun.experience.setup.available_memory", lambda: (10**9, "is free"))
    with pytest.raises(Refusal, match=message):
        start(algo, Noise, {"total_steps": 10**8, **settings})

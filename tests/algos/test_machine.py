import pytest
from torch import nn

from rlrun.wiring.machine import fitting_threads


@pytest.mark.parametrize(("asked", "threads"), [("", 8), ("3", 3), ("2,1", 2), ("64", 8)])
def test_omp_num_threads_caps_the_threads_that_are_chosen(monkeypatch, asked, threads):
    monkeypatch.setattr("joblib.cpu_count", lambda: 32)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert fitting_threads(nn.Linear(2000, 1000, device="meta"), 1) == threads
    assert fitting_threads(nn.Linear(64, 64), 1) == 1

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest


@pytest.fixture
def api(workdir, monkeypatch):
    """Stands in for everything that the commands call, so that only they are under test."""
    api = Mock()
    api.run.return_value = api.resume.return_value = SimpleNamespace(eval_return=1.0, signal=None)
    api.start_sweep.return_value = "parent"
    api.serve.return_value = 0
    for name in ("train", "resume", "evaluate", "export"):
        monkeypatch.setitem(sys.modules, f"rlrun.runs.{name}", api)
    monkeypatch.setitem(sys.modules, "rlrun.reports.report", api)
    for name in ("sweep", "ui"):
        monkeypatch.setitem(sys.modules, f"rlrun.tracking.{name}", api)
    return api

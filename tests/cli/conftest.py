import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import rlrun.runs.session  # noqa: F401 (before the modules beside it are replaced)


@pytest.fixture
def api(workdir, monkeypatch):
    """Stands in for everything that the commands call, so that only they are under test."""
    api = Mock()
    api.run.return_value = api.go_on.return_value = SimpleNamespace(eval_return=1.0, signal=None)
    api.serve.return_value = 0
    for name in ("train", "resume", "evaluate", "export", "record"):
        monkeypatch.setitem(sys.modules, f"rlrun.runs.{name}", api)
    monkeypatch.setitem(sys.modules, "rlrun.reports.report", api)
    monkeypatch.setitem(sys.modules, "rlrun.checks.check", api)
    monkeypatch.setitem(sys.modules, "rlrun.tracking.ui", api)
    monkeypatch.setattr("rlrun.runs.run_folder.find", str)
    return api

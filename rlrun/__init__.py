"""A reinforcement-learning experiment runner.

The names here load on first use, so that `rlrun --help` imports neither torch nor MLflow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlrun.released import names

if TYPE_CHECKING:
    from rlrun.callbacks.callback import Callback as Callback
    from rlrun.core.batch import Batch as Batch
    from rlrun.core.errors import Refusal as Refusal
    from rlrun.core.errors import RunError as RunError
    from rlrun.experience.search import Search as Search
    from rlrun.policies.agent import Agent as Agent
    from rlrun.runs.load import load as load
    from rlrun.runs.run_folder import Result as Result
    from rlrun.runs.train import train as train

_HOMES = {
    "train": "runs.train",
    "load": "runs.load",
    "Result": "runs.run_folder",
    "Agent": "policies.agent",
    "Callback": "callbacks.callback",
    "Search": "experience.search",
    "Batch": "core.batch",
    "Refusal": "core.errors",
    "RunError": "core.errors",
}
__all__ = list(_HOMES)
names.keep_importable()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlrun' has no attribute {name!r}")
    return getattr(import_module(f"rlrun.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

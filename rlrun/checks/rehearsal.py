"""A run's real loop, cut down, that leaves nothing behind."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlrun.config.run_config import RunConfig
from rlrun.config.tree import ABSENT, assign, lookup
from rlrun.wiring.build import Built, build


def with_values(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    """Keys that this composition does not have are passed over."""
    values = copy.deepcopy(config.values)
    for name, value in changes.items():
        key = tuple(name.split("."))
        if lookup(values, key) is not ABSENT:
            assign(values, key, None)  # so that a dict replaces the old one
            assign(values, key, value)
    return replace(config, values=values)


def shortened(config: RunConfig) -> RunConfig:
    """Every round is brief, and learns."""
    limits = {"algo.rollout_steps": 16, "algo.epochs": 2, "algo.batch_size": 64}
    limits |= {"algo.updates": 2, "algo.warmup_steps": 0}
    limits |= {} if config.values["data"] else {"replay.capacity": 5000}
    changes: dict[str, Any] = {"compile": False, "total_steps": 10**9}  # which never runs out
    for name, limit in limits.items():
        changes[name] = min(limit, lookup(config.values, tuple(name.split(".")), limit))
    return with_values(config, changes)


@contextmanager
def rehearsal(config: RunConfig) -> Iterator[Built]:
    with TemporaryDirectory() as folder, ExitStack() as cleanup:
        built = build(config, cleanup)
        built.move_into(Path(folder), _NoRecords())
        built.loop.hooks.call("on_run_start")
        yield built


class _NoRecords:
    run_id = ""

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        pass

    def history(self) -> dict[str, list[tuple[int, float]]]:
        return {}

    def log_artifact(self, path: Path, folder: str | None = None) -> None:
        pass

    def log_table(self, name: str, columns: Mapping[str, Sequence[Any]]) -> None:
        pass

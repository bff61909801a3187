"""The parent run that a sweep's jobs are children of."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlrun.core.errors import Refusal
from rlrun.tracking.names import SWEEP_TAG
from rlrun.tracking.store import Store, ask

log = logging.getLogger("rlrun")


def start_sweep(experiment: str, name: str, params: dict[str, Any]) -> str:
    """Create the parent run, and return its id."""
    tags = {SWEEP_TAG: "true"}
    return ask(lambda store: store.create_run(experiment, name, params, tags), create=True)


def end_sweep(parent_id: str, status: str) -> None:
    """Set the parent's status. The jobs are done by now, so a store that fails only warns."""

    def end(store: Store) -> None:
        store.set_status(parent_id, status, int(time.time() * 1000))
        store.release()

    try:
        ask(end)
    except Refusal as refusal:
        log.warning(f"The sweep's parent run was not marked {status}. {refusal}")


def log_sweep_files(parent_id: str, paths: Sequence[Path]) -> None:
    def upload(store: Store) -> None:
        artifacts = store.artifacts(store.client.get_run(parent_id))
        for path in paths:
            artifacts.log_artifact(str(path))

    ask(upload, slow=True)

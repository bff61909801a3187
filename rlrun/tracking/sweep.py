"""The parent run that a sweep's jobs are children of."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlrun.core.errors import Refusal
from rlrun.tracking.names import SWEEP_FOLDER_TAG, SWEEP_TAG, mlflow_key, mlflow_value
from rlrun.tracking.page import DESCRIPTION_TAG, page_tags, with_results
from rlrun.tracking.store import Store, ask

log = logging.getLogger("rlrun")


def import_sql_store() -> None:
    """MLflow takes a second for this at its first connection. Forks of this process do not."""
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
    import sqlalchemy.dialects.sqlite  # noqa: F401
    from sqlalchemy.orm import configure_mappers

    configure_mappers()


def start_sweep(
    experiment: str,
    name: str,
    params: dict[str, Any],
    folder: Path | None = None,
    *,
    command: str = "",
    tags: Mapping[str, str] | None = None,
) -> str:
    """Create the parent run, and return its id."""
    own = {**(tags or {}), **page_tags(command, folder, is_sweep=True), SWEEP_TAG: "true"}
    own |= {SWEEP_FOLDER_TAG: str(folder)} if folder else {}
    return ask(lambda store: store.create_run(experiment, name, params, own), create=True)


def sweep_folder(run_id: str) -> Path | None:
    """None for a run that is no sweep's parent."""
    run = ask(lambda store: store.find_run(run_id))
    if run is None or SWEEP_TAG not in run.data.tags:
        return None
    if SWEEP_FOLDER_TAG not in run.data.tags:
        raise Refusal(
            f"rlrun 0.1 made sweep {run_id} and kept no plan. Resume its runs one by one."
        )
    return Path(run.data.tags[SWEEP_FOLDER_TAG])


def require_parent(parent_id: str) -> None:
    def check(store: Store) -> None:
        run = store.find_run(parent_id) if parent_id.isalnum() else None
        if run is None or run.info.lifecycle_stage != "active" or SWEEP_TAG not in run.data.tags:
            raise Refusal(
                f"The MLflow store at {store.address} has no parent run {parent_id!r} of this "
                "sweep. Work in the folder where the sweep began, or set MLFLOW_TRACKING_URI."
            )
        store.require_own(run.info.artifact_uri)

    ask(check)


def set_sweep_status(parent_id: str, status: str, folder: Path) -> None:
    def write(store: Store) -> None:
        store.client.set_tag(parent_id, SWEEP_FOLDER_TAG, mlflow_value(folder), synchronous=True)
        store.set_status(parent_id, status, None if status == "RUNNING" else int(time.time() * 1e3))

    _or_warn(write, f"The sweep's parent run was not marked {status}.")


def log_sweep_files(
    parent_id: str, paths: Sequence[Path], metrics: Mapping[str, float] | None = None
) -> None:
    def upload(store: Store) -> None:
        run = store.client.get_run(parent_id)
        for path in paths:
            store.require_own(run.info.artifact_uri, path.name)
            store.artifacts(run).log_artifact(str(path))
        for name, value in (metrics or {}).items():
            if run.data.metrics.get(mlflow_key(name)) != value:
                store.client.log_metric(parent_id, mlflow_key(name), value, synchronous=True)

    _or_warn(upload, f"{paths[0].name} was not logged to the sweep's parent run.")


def show_results(parent_id: str, table: str, figure: str) -> None:
    """On the parent's page. `table` is Markdown, and `figure` names an artifact."""

    def write(store: Store) -> None:
        former = store.client.get_run(parent_id).data.tags.get(DESCRIPTION_TAG, "")
        description = with_results(former, parent_id, table, figure)
        store.client.set_tag(parent_id, DESCRIPTION_TAG, description, synchronous=True)

    _or_warn(write, "The sweep's page in MLflow was not given its table.")


def _or_warn(work: Callable[[Store], None], warning: str) -> None:
    """The folder holds everything, so a store that fails does not fail the sweep."""
    try:
        ask(work, slow=True)
    except Refusal as refusal:
        log.warning(f"{warning} {refusal}")

"""From what the user calls a run, a folder or an MLflow run id, to its folder."""

import logging
import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from rlrun.core.errors import Refusal
from rlrun.tracking.journal import METRICS_FILE, Journal
from rlrun.tracking.link import LINK_FILE, Link, read_link
from rlrun.tracking.names import FOLDER_TAG, STRETCH_TAG, SWEEP_TAG

if TYPE_CHECKING:
    from mlflow.entities import Run

    from rlrun.tracking.store import Store

log = logging.getLogger("rlrun")


def find_run_folder(run: str) -> Path:
    """The run's own folder or, where that is gone, a copy made from its MLflow artifacts."""
    path = Path(run).expanduser()
    if run and path.is_dir():
        if any((path / name).exists() for name in (LINK_FILE, "recipe.yaml", "checkpoints")):
            return path.resolve()
        raise Refusal(
            f"{run} is not a run folder: it has no recipe.yaml. Give the folder that the run "
            "printed when it ended, or its MLflow run id."
        )
    run_id = run.strip().lower()
    if not re.fullmatch("[0-9a-f]{32}", run_id):
        raise Refusal(
            f"{run!r} is neither a folder nor an MLflow run id. Give a run's folder under "
            "outputs/, or the 32 characters of its id."
        )
    from rlrun.tracking.store import ask  # only an id is worth the time that MLflow takes to import

    return ask(lambda store: _folder_of(store, run_id), slow=True)


def _folder_of(store: "Store", run_id: str) -> Path:
    run = store.find_run(run_id)
    if run is None:
        raise Refusal(
            f"The MLflow store at {store.address} has no run {run_id}. Work in the folder where "
            "it was trained, set MLFLOW_TRACKING_URI, or give the run's folder."
        )
    if SWEEP_TAG in run.data.tags:
        raise Refusal(f"{run_id} is a sweep's parent run. Give the id of one of its child runs.")
    if tagged := run.data.tags.get(FOLDER_TAG):
        link = read_link(Path(tagged))
        if link and link.run_id == run_id:
            return Path(tagged)
    return _download(store, run)


def _download(store: "Store", run: "Run") -> Path:
    run_id = run.info.run_id
    artifacts = store.artifacts(run)
    if "recipe.yaml" not in {file.path for file in artifacts.list_artifacts(None)}:
        raise Refusal(
            f"The folder of run {run_id} is not at {run.data.tags.get(FOLDER_TAG, 'hand')}, and "
            "MLflow holds no copy of it. If you moved the folder, give its path."
        )
    downloads = Path("outputs/downloads").resolve()
    downloads.mkdir(parents=True, exist_ok=True)
    # Named by its end too: a run that was resumed elsewhere since the last download is new again.
    folder = downloads / f"{run_id}-{run.info.end_time or 0}"
    if folder.is_dir() and run.info.status != "RUNNING":
        return folder
    log.info(f"Downloading run {run_id} from MLflow to {folder}")
    with tempfile.TemporaryDirectory(dir=downloads, prefix=".partial-") as scratch:
        draft = Path(scratch, "run")
        draft.mkdir()
        artifacts.download_artifacts("", str(draft))
        if not (draft / METRICS_FILE).exists():
            _restore_journal(store, run, draft)
        if folder.exists():
            shutil.copytree(draft, folder, dirs_exist_ok=True)
        else:
            draft.rename(folder)
    stretch = run.data.tags.get(STRETCH_TAG)
    Link(run_id, stretches={stretch: 0} if stretch else {}).save(folder, store.address)
    return folder


def _restore_journal(store: "Store", run: "Run", folder: Path) -> None:
    rows: defaultdict[int, dict[str, float]] = defaultdict(dict)
    for key in run.data.metrics:
        history = store.client.get_metric_history(run.info.run_id, key)
        for point in sorted(history, key=lambda point: point.timestamp):
            rows[point.step][key] = point.value
    journal = Journal(folder)
    for step in sorted(rows):
        journal.append(step, rows[step])

"""One run's metrics, artifacts and status: written to its folder first, then to MLflow."""

import json
import logging
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from rlrun.tracking.courier import Courier
from rlrun.tracking.journal import Journal
from rlrun.tracking.link import Link, read_link, write_link
from rlrun.tracking.names import FOLDER_TAG, flatten, mlflow_value
from rlrun.tracking.store import Store, ask

log = logging.getLogger("rlrun")


class Tracker:
    """Made by `start`, `reopen` or `attach`. Once made, no fault of the store reaches its user."""

    def __init__(self, folder: Path, link: Link, store: Store | None = None) -> None:
        self.run_id = link.run_id
        self._folder = folder
        self._journal = Journal(folder)
        self._courier = Courier(folder, link, store)
        self._closed = False
        # Held while training, to tell `attach` that someone is already sending the points.
        self._training = FileLock(folder / ".mlflow.lock", blocking=False, thread_local=False)

    @classmethod
    def start(
        cls,
        folder: Path,
        *,
        experiment: str,
        name: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
        parent_id: str | None = None,
    ) -> Self:
        """Create an MLflow run for `folder`. `params` is the nested config."""
        folder = folder.resolve()
        tags = {**tags, FOLDER_TAG: str(folder)}
        if parent_id:
            tags[MLFLOW_PARENT_RUN_ID] = parent_id
        store, run_id = ask(
            lambda store: (store, store.create_run(experiment, name, params, tags)), create=True
        )
        folder.mkdir(parents=True, exist_ok=True)
        write_link(folder, run_id, store.address)
        tracker = cls(folder, Link(run_id, (store.address,)), store)
        tracker._journal.path.touch()
        tracker._claim()
        tracker._courier.start(wait=False)
        return tracker

    @classmethod
    def reopen(cls, folder: Path, *, params: Mapping[str, Any] | None = None) -> Self:
        """Set the folder's run RUNNING again and send what the store lacks."""
        tracker = cls._existing(folder)
        tracker._claim()
        tracker._recover(keep_status=False)
        outbox = tracker._courier.outbox
        outbox.add({"tags": {FOLDER_TAG: mlflow_value(tracker._folder)}})
        if params:
            outbox.add({"params": flatten(params)})
        outbox.add({"status": "RUNNING", "end_time": None})
        tracker._courier.start(wait=True)
        return tracker

    @classmethod
    def attach(cls, folder: Path) -> Self:
        """Add to the folder's run, whatever its status, until `close`."""
        tracker = cls._existing(folder)
        if tracker._claim():
            tracker._recover(keep_status=True)
            tracker._training.release()
        tracker._courier.start(wait=True)
        return tracker

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Record `metrics`. A name keeps the first value that it was given at a step."""
        self._courier.send(self._journal.append(step, metrics), time.time())

    def history(self) -> dict[str, list[tuple[int, float]]]:
        """Each metric's (step, value) points, in order of step."""
        curves: dict[str, list[tuple[int, float]]] = {}
        for name, step, value in self._journal.read():
            curves.setdefault(name, []).append((step, value))
        return {name: sorted(points) for name, points in curves.items()}

    def log_artifact(self, path: Path, folder: str | None = None) -> None:
        """Queue a file or directory, to appear as `folder/<its name>`. It is read when sent."""
        if path.exists():
            self._queue(path, folder, table=False)
        else:
            log.warning(f"{path} does not exist, so it was not logged to MLflow.")

    def log_table(self, name: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Write `name`.json in the run folder and log it as a table, replacing an earlier one."""
        path = self._folder / f"{name}.json"
        text = _table_json(columns)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.draft")  # the earlier one may be on its way
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        except OSError as error:
            log.warning(f"The table {path} cannot be written: {error.strerror}.")
            return
        self._queue(path, name.rpartition("/")[0] or None, table=True)

    def finish(self, status: str) -> None:
        """End the run as FINISHED, FAILED or KILLED."""
        if not self._closed:
            self._courier.outbox.add({"status": status, "end_time": int(time.time() * 1000)})
        self.close()

    def close(self) -> None:
        """Deliver what is queued, waiting a bounded time, and leave the status as it is."""
        if self._closed:
            return
        self._closed = True
        try:
            trouble = self._courier.close()
        finally:
            self._training.release()
        if trouble:
            log.warning(
                f"MLflow has not received all of this run ({trouble}). Once the store is back, "
                f"`rlrun resume {shlex.quote(str(self._folder))}` delivers the rest."
            )

    @classmethod
    def _existing(cls, folder: Path) -> Self:
        folder = folder.resolve()
        return cls(folder, read_link(folder) or Link("", ()))

    def _claim(self) -> bool:
        """Whether no other tracker is training in this folder."""
        try:
            self._training.acquire()
        except Timeout:
            return False
        except OSError:  # a read-only folder, where nobody trains
            pass
        return True

    def _recover(self, *, keep_status: bool) -> None:
        self._courier.outbox.recover(keep_status=keep_status)
        with suppress(OSError):
            self._courier.send(self._journal.recover(), self._journal.path.stat().st_mtime)

    def _queue(self, path: Path, folder: str | None, *, table: bool) -> None:
        path = path.parent.resolve() / path.name
        if path.is_relative_to(self._folder):  # so that it is found after the folder moves
            path = path.relative_to(self._folder)
        self._courier.outbox.add({"artifact": str(path), "folder": folder, "table": table})


def _table_json(columns: Mapping[str, Sequence[Any]]) -> str:
    """MLflow's table format. Its UI takes only strict JSON, so NaN and infinity become null."""
    table = {"columns": list(map(str, columns)), "data": list(zip(*columns.values(), strict=True))}
    text = json.dumps(table, default=lambda cell: getattr(cell, "tolist", cell.__str__)())
    return json.dumps(json.loads(text, parse_constant=lambda _: None))

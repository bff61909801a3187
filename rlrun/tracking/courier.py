"""The background thread that carries a run's points and parcels to the store."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mlflow.entities import Metric, Run, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_ARTIFACTS

from rlrun.tracking import embedded
from rlrun.tracking.journal import Point
from rlrun.tracking.link import Link, write_link
from rlrun.tracking.names import RESUMED_PREFIX, mlflow_key
from rlrun.tracking.outbox import Outbox, Parcel
from rlrun.tracking.store import PATIENCE, THREAD_NAME, Store, cause

log = logging.getLogger("rlrun")

INTERVAL = 5.0  # seconds between rounds
_BATCH = 1000  # the most points that MLflow takes in one request
_SLOWEST_UPLOAD = 1e6  # bytes per second: how long to wait for a large artifact


class Courier:
    def __init__(self, folder: Path, link: Link, store: Store | None = None) -> None:
        """Without a `store`, the run is an old one: it is looked for, and so are its points."""
        self.outbox = Outbox(folder)
        self._folder = folder
        self._link = link
        self._store = store
        self._points: deque[tuple[Point, int]] = deque()
        self._stored: set[tuple[str, int]] = set()
        self._trouble: str | None = None
        self._deadline = 0.0
        self._idle = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name=THREAD_NAME, daemon=True)

    def start(self, *, wait: bool) -> None:
        self._allow(0)
        self._thread.start()
        if wait and not self._await(self._idle):
            self._report(f"no answer in {PATIENCE:g} s")

    def send(self, points: Iterable[Point], when: float) -> None:
        # The time is fixed here: MLflow ignores an identical point, which makes retries safe.
        self._points.extend([(point, int(when * 1000)) for point in points])

    def close(self) -> str | None:
        """Make a last round, and return the reason if anything is left undelivered."""
        self._allow(0)
        self._closing.set()
        while self._thread.is_alive() and time.monotonic() < self._deadline:
            self._thread.join(0.1)
        self.outbox.tidy()
        if self._points or self.outbox.items():
            return self._trouble or f"no answer in {PATIENCE:g} s"
        return None

    def _await(self, event: threading.Event) -> bool:
        while not event.wait(0.1):
            if time.monotonic() > self._deadline:
                return False
        return True

    def _allow(self, size: int) -> None:
        """Whoever waits for this thread goes on waiting as long as it makes progress."""
        self._deadline = max(self._deadline, time.monotonic() + PATIENCE + size / _SLOWEST_UPLOAD)

    def _work(self) -> None:
        while True:
            last = self._closing.is_set()
            if self._points or self.outbox.items() or (self._store is None and not last):
                self._report(self._round())
            self._idle.set()
            if last:
                break
            self._closing.wait(INTERVAL)
        if self._store:
            self._store.release()

    def _report(self, trouble: str | None) -> None:
        if trouble and not self._trouble and not self._closing.is_set():
            log.warning(
                f"MLflow is not taking this run's data ({trouble}). The run goes on: everything "
                "is kept in its folder, and sent when the store is back."
            )
        elif self._trouble and not trouble:
            log.info("MLflow is back, and has everything so far.")
        self._trouble = trouble

    def _round(self) -> str | None:
        """Deliver what is waiting. One thing that fails does not hold back the others."""
        try:
            store = self._store = self._store or self._find_store()
            run = store.client.get_run(self._link.run_id)
        except Exception as error:
            return cause(error)
        trouble = None
        parcels = self.outbox.items()  # before the points, so that no status overtakes them
        try:
            self._deliver_points(store)
        except Exception as error:
            trouble = cause(error)
        for name, parcel in parcels:
            try:
                self._deliver(store, run, parcel)
                self.outbox.remove(name)
                self._allow(0)
            except Exception as error:
                trouble = trouble or cause(error)
        return trouble

    def _find_store(self) -> Store:
        run_id = self._link.run_id
        failures: list[Exception] = []
        for address in self._link.addresses:
            if address.database and not embedded.exists(address.database):
                continue
            try:
                store = Store(address)
                if run := store.find_run(run_id):
                    for key in run.data.metrics:
                        history = store.client.get_metric_history(run_id, key)
                        self._stored.update((key, point.step) for point in history)
                        self._allow(0)
                    with suppress(OSError):  # a read-only folder can still be evaluated
                        write_link(self._folder, run_id, address)
                    return store
            except Exception as error:
                failures.append(error)
        places = " or ".join(map(str, self._link.addresses)) or "any known store"
        raise failures[0] if failures else LookupError(f"the run is not in {places}")

    def _deliver_points(self, store: Store) -> None:
        while waiting := [self._points[i] for i in range(min(len(self._points), _BATCH))]:
            metrics = [
                Metric(key, value, timestamp, step)
                for (name, step, value), timestamp in waiting
                if (key := mlflow_key(name), step) not in self._stored
            ]
            if metrics:
                store.client.log_batch(self._link.run_id, metrics=metrics, synchronous=True)
            for _ in waiting:
                self._points.popleft()
            self._allow(0)
            if len(waiting) < _BATCH:
                break  # what arrived meanwhile waits for the next round

    def _deliver(self, store: Store, run: Run, parcel: Parcel) -> None:
        run_id = self._link.run_id
        if "status" in parcel:
            store.set_status(run_id, parcel["status"], parcel["end_time"])
        elif "artifact" in parcel:
            self._upload(store, run, parcel)
        else:
            tags = parcel.get("tags") or _changed(store.client.get_run(run_id), parcel["params"])
            batch = [RunTag(key, value) for key, value in tags.items()]
            store.client.log_batch(run_id, tags=batch, synchronous=True)

    def _upload(self, store: Store, run: Run, parcel: Parcel) -> None:
        path, folder = self._folder / parcel["artifact"], parcel["folder"]
        target = f"{folder}/{path.name}" if folder else path.name
        if path.is_dir():
            self._allow(sum(file.stat().st_size for file in path.rglob("*")))
            store.artifacts(run).log_artifacts(str(path), target)
        elif path.is_file():
            self._allow(path.stat().st_size)
            store.artifacts(run).log_artifact(str(path), folder)
        else:
            return  # such as a checkpoint that newer ones have replaced
        if parcel["table"]:  # the UI shows as tables the files that this tag lists
            tags = store.client.get_run(run.info.run_id).data.tags
            listed = json.loads(tags.get(MLFLOW_LOGGED_ARTIFACTS, "[]"))
            if (entry := {"path": target, "type": "table"}) not in listed:
                value = json.dumps([*listed, entry])
                store.client.set_tag(
                    run.info.run_id, MLFLOW_LOGGED_ARTIFACTS, value, synchronous=True
                )


def _changed(run: Run, params: dict[str, str]) -> dict[str, str]:
    """Tags for the params that differ from the run's latest values."""
    return {
        RESUMED_PREFIX + key: value
        for key, value in params.items()
        if value != run.data.tags.get(RESUMED_PREFIX + key, run.data.params.get(key))
    }

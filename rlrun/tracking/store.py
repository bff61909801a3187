"""A connection to one store. MLflow's active run and global tracking URI are never used."""

import hashlib
import logging
import re
import textwrap
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Experiment, Param, Run, RunStatus
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from rlrun.core.errors import Refusal
from rlrun.tracking import embedded
from rlrun.tracking.address import Address
from rlrun.tracking.names import flatten, mlflow_key, mlflow_value

T = TypeVar("T")

PATIENCE = 20.0  # seconds that a silent store may keep the user waiting
THREAD_NAME = "rlrun-mlflow"
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # to the UI: runs, not GenAI traces

# Migrations and retries are logged line by line. rlrun reports their outcome once, so they are
# dropped, but only for its own threads.
for _chatty in ("mlflow.store.db.utils", "urllib3.connectionpool"):
    logging.getLogger(_chatty).addFilter(lambda record: record.threadName != THREAD_NAME)


class Store:
    def __init__(self, address: Address, *, create: bool = False) -> None:
        if address.database:
            if create:
                embedded.build(address.database)
            elif not embedded.exists(address.database):
                raise Refusal(
                    f"There is no MLflow store at {address}. Work in the folder where you ran "
                    "rlrun, or set MLFLOW_TRACKING_URI."
                )
            embedded.follow_move(address.database)
        self.address = address
        self.client = MlflowClient(tracking_uri=address.uri)
        self._backend = self.client._tracking_client.store
        self.release()  # MLflow caches connections by URI, even to a file since replaced

    def release(self) -> None:
        """Close idle SQLite connections, which folds the journal into the database file."""
        if self.address.database:
            self._backend.engine.dispose()

    def create_run(
        self, experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]
    ) -> str:
        run = self.client.create_run(
            self._experiment(experiment).experiment_id,
            tags={mlflow_key(key): mlflow_value(value) for key, value in tags.items()},
            run_name=mlflow_value(name)[:250],
        )
        flat = [Param(key, value) for key, value in flatten(params).items()]
        self.client.log_batch(run.info.run_id, params=flat, synchronous=True)
        return str(run.info.run_id)

    def find_run(self, run_id: str) -> Run | None:
        try:
            return self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def set_status(self, run_id: str, status: str, end_time: int | None) -> None:
        # The client's `set_terminated` also prints links and stops the user's async logging.
        self._backend.update_run_info(run_id, RunStatus.from_string(status), end_time, None)

    def artifacts(self, run: Run) -> ArtifactRepository:
        # The client caches these by run id, which goes stale when a store moves.
        return get_artifact_repository(run.info.artifact_uri, tracking_uri=self.address.uri)

    def _experiment(self, name: str) -> Experiment:
        if not name.strip() or len(name) > 256:
            raise Refusal("An experiment's name takes 1 to 256 characters. Set experiment=NAME.")
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            try:
                self.client.create_experiment(name, self._artifact_location(name), _KIND)
            except MlflowException:
                if self.client.get_experiment_by_name(name) is None:  # else another job was first
                    raise
            return self._experiment(name)
        if experiment.lifecycle_stage != "active":
            raise Refusal(
                f"The MLflow experiment {name!r} was deleted and takes no runs. Set another with "
                f"experiment=NAME, or `mlflow experiments restore -x {experiment.experiment_id}`."
            )
        return experiment

    def _artifact_location(self, experiment: str) -> str | None:
        """A server chooses for itself; a bare database would use `mlruns` in the working folder."""
        if self.address.is_server or self.address.uri.startswith("databricks"):
            return None
        database = self.address.database or Path("outputs/mlflow.db").resolve()
        folder = hashlib.sha256(experiment.encode()).hexdigest()[:12]
        return (embedded.artifact_root(database) / folder).as_uri()


def ask(work: Callable[[Store], T], *, create: bool = False, slow: bool = False) -> T:
    """Do `work` on the store in use. A store that fails or stays silent is a Refusal.

    `slow` work, such as a download, may take any time once the store has answered.
    """
    address = Address.current()
    answered = threading.Event()
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            store = Store(address, create=create)
            if slow:
                store.client.search_experiments(max_results=1)
                answered.set()
            outcome.set_result(work(store))
        except Exception as error:
            outcome.set_exception(error)
        finally:
            answered.set()

    # A daemon thread, since a request to a server that hangs cannot be cancelled.
    threading.Thread(target=attempt, name=THREAD_NAME, daemon=True).start()
    try:
        if not answered.wait(None if address.database else PATIENCE):
            raise TimeoutError(f"no answer in {PATIENCE:g} s")
        return outcome.result()
    except Refusal:
        raise
    except Exception as error:
        remedy = (
            "Repair that file or move it away, or set MLFLOW_TRACKING_URI to another store."
            if address.database
            else "Check the server and MLFLOW_TRACKING_URI, or unset that to use outputs/mlflow.db."
        )
        raise Refusal(
            f"The MLflow store at {address} cannot be used: {cause(error)}.\n{remedy}"
        ) from error


def cause(error: BaseException) -> str:
    """What is at the bottom of MLflow's nested errors, in one line without credentials."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    text = re.sub(r"://\S*@", "://", str(error) or type(error).__name__)
    return textwrap.shorten(text, 240, placeholder="...").rstrip(".")

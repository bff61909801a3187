"""Reading runs back. No user's text is ever put in an MLflow filter, so none needs quoting."""

import difflib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from mlflow.entities import Experiment, Run
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from rlrun.core.errors import Refusal
from rlrun.tracking.names import FOLDER_TAG, RESUMED_PREFIX, mlflow_key
from rlrun.tracking.store import Store, ask

EVAL_RETURN = "eval/return"


@dataclass(frozen=True)
class RunRecord:
    run_id: str
    status: str
    params: dict[str, str]  # with the values that a resume changed
    tags: dict[str, str]
    final_return: float | None  # the metric's last value, for finished runs
    curve: list[tuple[int, float]]  # the metric by step, likewise


def experiment_runs(name: str, metric: str = EVAL_RETURN) -> list[RunRecord]:
    """An experiment's training runs, oldest first."""

    def read(store: Store) -> list[RunRecord]:
        known = {experiment.name: experiment for experiment in _experiments(store)}
        if name not in known:
            others = sorted(set(known) - {"Default"})
            nearest = difflib.get_close_matches(name, others, n=5, cutoff=0)
            hint = f"Name one of: {', '.join(nearest)}." if nearest else "Train a run first."
            raise Refusal(f"The MLflow store at {store.address} has no experiment {name!r}. {hint}")
        return _records(store, [known[name]], "", mlflow_key(metric))

    return ask(read, slow=True)


def child_runs(parent_id: str) -> list[RunRecord]:
    """A sweep's jobs, oldest first, in whichever experiments they ran."""

    def read(store: Store) -> list[RunRecord]:
        known_id = store.client.get_run(parent_id).info.run_id
        where = f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{known_id}'"
        return _records(store, _experiments(store), where, EVAL_RETURN)

    return ask(read, slow=True)


def latest_experiment_id() -> str:
    """The experiment that holds the most recently started run."""

    def read(store: Store) -> str:
        ids = [experiment.experiment_id for experiment in _experiments(store)]
        runs = store.client.search_runs(ids, max_results=1, order_by=["start_time DESC"])
        return str(runs[0].info.experiment_id) if runs else "0"

    return ask(read)


def _experiments(store: Store) -> list[Experiment]:
    return list(_pages(store.client.search_experiments))


def _records(
    store: Store, experiments: list[Experiment], where: str, metric: str
) -> list[RunRecord]:
    found = _pages(
        store.client.search_runs,
        experiment_ids=[experiment.experiment_id for experiment in experiments],
        filter_string=where,
        order_by=["start_time ASC"],
    )
    # Sweeps' parents, and runs that rlrun did not make, have no folder.
    runs = [run for run in found if FOLDER_TAG in run.data.tags]
    logged = {name for run in runs for name in run.data.metrics}
    if runs and metric not in {*logged, EVAL_RETURN}:
        nearest = difflib.get_close_matches(metric, logged, n=5, cutoff=0)
        raise Refusal(f"No run has logged {metric!r}. The nearest are: {', '.join(nearest)}.")
    return [_record(store, run, metric) for run in runs]


def _record(store: Store, run: Run, metric: str) -> RunRecord:
    tags = run.data.tags
    changed = {
        key.removeprefix(RESUMED_PREFIX): value
        for key, value in tags.items()
        if key.startswith(RESUMED_PREFIX)
    }
    curve = []
    if run.info.status == "FINISHED":
        history = store.client.get_metric_history(run.info.run_id, metric)
        # A server cannot delete the points that a resumed run has replaced.
        by_age = sorted(history, key=lambda point: point.timestamp)
        last_step = float(tags.get("result.steps", "inf"))
        curve = sorted({p.step: p.value for p in by_age if p.step <= last_step}.items())
    return RunRecord(
        run_id=run.info.run_id,
        status=run.info.status,
        params=run.data.params | changed,
        tags=tags,
        final_return=curve[-1][1] if curve else None,
        curve=curve,
    )


def _pages(search: Callable[..., Any], **arguments: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(**arguments, page_token=token)
        yield from page
        if not (token := page.token):
            return

"""A report's rows and their statistics: the interquartile mean over seeds, and its interval."""

from dataclasses import dataclass

import numpy as np

from rlrun.reports.groups import Group
from rlrun.reports.statistics import bootstrap_interval, interquartile_mean
from rlrun.tracking.queries import RunRecord


@dataclass(frozen=True)
class SeedResult:
    seed: str
    run_id: str
    final_return: float  # the metric's last value
    curve: list[tuple[int, float]]  # (step, value)


@dataclass(frozen=True)
class Row:
    """Runs that differ only in seed. Statistics are of last values, and None without any."""

    env: str
    label: str
    params: dict[str, str]  # what the runs share
    tags: dict[str, str]  # likewise
    seeds: list[SeedResult]  # each seed's latest finished run
    failed: int  # seeds with no finished run, whose latest one failed
    unfinished: int  # and those whose latest one is running or was stopped
    repeated: int  # finished, but left out for a later run of the same seed
    iqm: float | None
    interval: tuple[float, float] | None  # 95%; None for one seed, too
    median: float | None
    name: str = ""  # the label, for a reader
    unmeasured: int = 0  # seeds that finished without logging the metric


def summarize(group: Group) -> Row:
    results = [
        (_sample(run), SeedResult(_seed(run), run.run_id, run.final_return, run.curve))
        for run in group.runs
        if run.status == "FINISHED" and run.final_return is not None
    ]
    latest = dict(results)
    seeds = sorted(latest.values(), key=lambda result: (len(result.seed), result.seed))
    returns = np.sort([result.final_return for result in seeds])
    others = {_sample(run): run.status for run in group.runs if _sample(run) not in latest}
    statuses = list(others.values())
    interval = None
    if len(seeds) > 1:
        low, high = bootstrap_interval(returns, resamples=9999)
        interval = float(low), float(high)
    first = group.runs[0]
    return Row(
        env=group.env,
        label=group.label,
        params={key: value for key, value in first.params.items() if key != "seed"},
        tags={
            key: value
            for key, value in first.tags.items()
            if all(run.tags.get(key) == value for run in group.runs)
        },
        seeds=seeds,
        failed=statuses.count("FAILED"),
        unfinished=sum(status not in ("FINISHED", "FAILED") for status in statuses),
        repeated=len(results) - len(seeds),
        iqm=float(interquartile_mean(returns)) if seeds else None,
        interval=interval,
        median=float(np.median(returns)) if seeds else None,
        name=group.name,
        unmeasured=statuses.count("FINISHED"),
    )


def _seed(run: RunRecord) -> str:
    return run.params.get("seed", "None")


def _sample(run: RunRecord) -> str:
    """A seed that was run twice is not two samples."""
    return run.run_id if _seed(run) == "None" else _seed(run)

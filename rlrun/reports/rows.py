"""A report's rows and their statistics: the interquartile mean over seeds, and its interval."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from rlrun.reports.groups import Group

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class SeedResult:
    seed: str
    run_id: str
    final_return: float  # the last `eval/return`
    curve: list[tuple[int, float]]  # (step, `episode/return`)


@dataclass(frozen=True)
class Row:
    """Runs that differ only in seed. Statistics are of final returns, and None without any."""

    env: str
    label: str
    params: dict[str, str]  # what the runs share
    tags: dict[str, str]  # likewise
    seeds: list[SeedResult]  # each seed's latest finished run
    failed: int
    unfinished: int  # running, stopped, or never evaluated
    repeated: int  # finished, but left out for a later run of the same seed
    iqm: float | None
    interval: tuple[float, float] | None  # 95%; None for one seed, too
    median: float | None


def summarize(group: Group) -> Row:
    results = [
        SeedResult(run.params.get("seed", "None"), run.run_id, run.final_return, run.curve)
        for run in group.runs
        if run.status == "FINISHED" and run.final_return is not None
    ]
    # A seed that was run twice is not two samples.
    latest = {result.run_id if result.seed == "None" else result.seed: result for result in results}
    seeds = sorted(latest.values(), key=lambda result: (len(result.seed), result.seed))
    returns = np.sort([result.final_return for result in seeds])
    failed = sum(run.status == "FAILED" for run in group.runs)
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
        failed=failed,
        unfinished=len(group.runs) - len(results) - failed,
        repeated=len(results) - len(seeds),
        iqm=float(interquartile_mean(returns)) if seeds else None,
        interval=interval,
        median=float(np.median(returns)) if seeds else None,
    )


def interquartile_mean(values: Floats, axis: int = -1) -> Floats:
    return np.asarray(stats.trim_mean(values, 0.25, axis=axis))


def bootstrap_interval(values: Floats, *, resamples: int) -> tuple[Floats, Floats]:
    """The interquartile mean's 95% interval over the last axis, which has two or more seeds."""
    interval = stats.bootstrap(
        (values,),
        interquartile_mean,
        axis=-1,
        n_resamples=resamples,
        batch=1000,
        method="percentile",  # SciPy's default, BCa, gives NaN when all seeds agree
        rng=np.random.default_rng(0),
    ).confidence_interval
    return interval.low, interval.high

"""The statistics of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice"."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats: TypeAlias = NDArray[np.float64]
Interval: TypeAlias = tuple[float, float]

FEW_SEEDS = 5  # with fewer, a bootstrap interval is much too narrow


def interquartile_mean(values: Floats, axis: int = -1) -> Floats:
    return np.asarray(stats.trim_mean(values, 0.25, axis=axis))


def pooled_interquartile_mean(envs: Sequence[Floats]) -> Floats:
    """Over all seeds of all envs, each [..., seeds]. An env with more seeds weighs no more."""
    values = np.concatenate(envs, axis=-1)
    total = values.shape[-1]
    weights = np.concatenate([np.full(x.shape[-1], total / len(envs) / x.shape[-1]) for x in envs])
    order = np.argsort(values, axis=-1)
    cut = total // 4  # whole runs, as SciPy's trimmed mean cuts
    reached = np.clip(np.cumsum(weights[order], axis=-1), cut, total - cut)
    kept = np.diff(reached, prepend=cut, axis=-1)
    return np.asarray((np.take_along_axis(values, order, -1) * kept).sum(-1) / (total - 2 * cut))


def probability_of_improvement(ours: Sequence[Floats], theirs: Sequence[Floats]) -> Floats:
    """That a run of ours beats one of theirs on a random env. A tie counts half."""
    wins = [
        np.sign(one[..., :, None] - other[..., None, :]).mean(axis=(-2, -1))
        for one, other in zip(ours, theirs, strict=True)
    ]
    return np.asarray((1 + np.mean(wins, axis=0)) / 2)


def stratified_interval(
    strata: Sequence[Floats], statistic: Callable[[Sequence[Floats]], Floats], *, resamples: int
) -> tuple[Floats, Floats]:
    """95%, resampling the seeds of each stratum apart. Each has two or more, on its last axis."""
    interval = stats.bootstrap(
        strata,
        lambda *resampled, axis: statistic(resampled),
        axis=-1,
        vectorized=True,
        n_resamples=resamples,
        batch=500,
        method="percentile",  # SciPy's default, BCa, gives NaN when all seeds agree
        rng=np.random.default_rng(0),
    ).confidence_interval
    return interval.low, interval.high


def bootstrap_interval(values: Floats, *, resamples: int) -> tuple[Floats, Floats]:
    """Of one env's interquartile mean."""
    return stratified_interval(
        [values], lambda one: interquartile_mean(one[0]), resamples=resamples
    )

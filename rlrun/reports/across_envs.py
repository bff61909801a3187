"""Settings compared over several envs, on normalised scores. A setting is a row's label."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlrun.core.errors import Refusal
from rlrun.reports.rows import Row
from rlrun.reports.statistics import (
    FEW_SEEDS,
    Floats,
    Interval,
    pooled_interquartile_mean,
    probability_of_improvement,
    stratified_interval,
)
from rlrun.tracking.sweep import SEARCH_TAG

MOST_COMPARED = 10  # settings, the best ones, of which every pair is compared


@dataclass(frozen=True)
class Aggregate:
    label: str
    name: str
    scores: list[Floats]  # normalised; an env's seeds in each
    iqm: float
    interval: Interval | None

    @property
    def fewest_seeds(self) -> int:
        return min(map(len, self.scores))


@dataclass(frozen=True)
class Comparison:
    ours: Aggregate
    theirs: Aggregate
    probability: float  # that ours beats theirs
    interval: Interval | None

    @property
    def verdict(self) -> str:
        if not self.interval or min(self.ours.fewest_seeds, self.theirs.fewest_seeds) < FEW_SEEDS:
            return "too few seeds to tell"
        low, high = self.interval
        return "better" if low > 0.5 else "worse" if high < 0.5 else "no clear difference"


@dataclass(frozen=True)
class AcrossEnvs:
    scales: dict[str, Interval]  # for each env compared, the values that score 0 and 1
    has_references: bool  # whether the user gave those
    aggregates: list[Aggregate]  # best first
    comparisons: list[Comparison]
    left_out: list[str]  # settings and envs that lack results


def compare(rows: Sequence[Row], references: Mapping[str, Interval] | None) -> AcrossEnvs | None:
    """None where no setting has results on two envs."""
    rows = [row for row in rows if row.tags.get(SEARCH_TAG) != "trial"]  # their scores are biased
    finals: dict[str, dict[str, Floats]] = {}
    for row in (row for row in rows if row.seeds):
        values = np.sort([seed.final_return for seed in row.seeds])
        finals.setdefault(row.label, {})[row.env] = values

    def having(envs: Sequence[str]) -> list[str]:
        return [label for label, own in finals.items() if own.keys() >= set(envs)]

    candidates = sorted({tuple(own) for own in finals.values() if len(own) > 1})
    if not candidates:
        return None
    envs = max(candidates, key=lambda envs: len(envs) * len(having(envs)))
    labels = having(envs)
    scales = {env: _scale(env, [finals[x][env] for x in labels], references) for env in envs}
    names = {row.label: row.name for row in rows}
    aggregates = []
    for label in labels:
        scores = [normalised(finals[label][env], scales[env]) for env in envs]
        estimate = _estimate(scores, pooled_interquartile_mean, 9999)
        aggregates.append(Aggregate(label, names[label], scores, *estimate))
    aggregates.sort(key=lambda aggregate: -aggregate.iqm)
    comparisons = list(
        itertools.starmap(_comparison, itertools.combinations(aggregates[:MOST_COMPARED], 2))
    )
    left_out = [name for label, name in names.items() if label not in labels]
    left_out += sorted({row.env for row in rows} - set(envs))
    return AcrossEnvs(scales, references is not None, aggregates, comparisons, left_out)


def normalised(values: Floats, scale: Interval) -> Floats:
    low, high = scale
    return (values - low) / (high - low) if high != low else np.ones_like(values)


def _scale(env: str, finals: list[Floats], references: Mapping[str, Interval] | None) -> Interval:
    if references is None:
        return float(min(map(np.min, finals))), float(max(map(np.max, finals)))
    for name in (env, env.partition(" ")[0]):  # an id serves its variants too
        if name in references:
            return references[name]
    raise Refusal(f"The scores file has no line for {env!r}. Add one, as `ENV: [LOW, HIGH]`.")


def _comparison(ours: Aggregate, theirs: Aggregate) -> Comparison:
    count = len(ours.scores)

    def probability(both: Sequence[Floats]) -> Floats:
        return probability_of_improvement(both[:count], both[count:])

    return Comparison(ours, theirs, *_estimate(ours.scores + theirs.scores, probability, 1999))


def _estimate(
    strata: list[Floats], statistic: Callable[[Sequence[Floats]], Floats], resamples: int
) -> tuple[float, Interval | None]:
    if min(map(len, strata)) < 2:
        return float(statistic(strata)), None
    low, high = stratified_interval(strata, statistic, resamples=resamples)
    return float(statistic(strata)), (float(low), float(high))

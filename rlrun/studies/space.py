"""A search's settings, and Hydra's ranges as Optuna's distributions."""

import math
import secrets
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from hydra.utils import instantiate
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rlrun.core.errors import Refusal
from rlrun.core.keys import Count, Fraction, Text, Whole, at_most
from rlrun.studies.folder import SearchPlan
from rlrun.studies.plan import MAX_JOBS, range_length, too_many_jobs, values_of

try:
    from optuna import distributions, samplers
except ImportError:
    raise Refusal('A search needs Optuna. Run: pip install ".[sweep]"') from None

_FEWEST_FRESH_SEEDS = 3


class SweeperKeys(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sampler: dict[str, Any]
    direction: Literal["maximize", "minimize"]
    n_trials: Count
    n_jobs: Count
    space: Text | None
    params: dict[str, Any] | None
    prune_at: list[Annotated[int, Field(gt=0, lt=100)]]
    prune_after: Count
    fresh_seeds: Annotated[Whole, at_most(1000)] | None
    max_failure_rate: Fraction
    study_name: Text | None
    storage: Any


def plan_search(words: Sequence[Override], node: dict[str, Any]) -> SearchPlan:
    keys = _checked(node)
    if keys.sampler.get("seed") is None:
        keys.sampler["seed"] = secrets.randbits(31)
    seed_word = next((word for word in words if word.key_or_group == "seed"), None)
    if seed_word is not None and seed_word.is_interval_sweep():
        raise Refusal("A search does not look for a lucky seed. List them, as seed=0,1,2.")
    has_seeds = seed_word is not None and seed_word.is_sweep_override()
    seeds = list(dict.fromkeys(values_of(seed_word))) if seed_word and has_seeds else []
    others = [word for word in words if not (has_seeds and word is seed_word)]
    space = {w.get_key_element(): _distribution(w) for w in others if w.is_sweep_override()}
    if not space:
        raise Refusal("This search has no range to search. Add one, as 'algo.lr=interval(0,0.01)'.")
    if isinstance(sampler(keys.sampler, space, 0), samplers.GridSampler):
        keys.n_trials = min(keys.n_trials, math.prod(map(len, _grid(space).values())))
    if keys.n_trials * max(1, len(seeds)) > MAX_JOBS:
        raise too_many_jobs()
    if keys.fresh_seeds is None:
        keys.fresh_seeds = max(_FEWEST_FRESH_SEEDS, len(seeds))
    return SearchPlan(
        keys=keys.model_dump(),
        space={key: distributions.distribution_to_json(one) for key, one in space.items()},
        fixed=[str(word.input_line) for word in others if not word.is_sweep_override()],
        seeds=seeds,
    )


def sampler(
    node: dict[str, Any], space: dict[str, distributions.BaseDistribution], trial: int
) -> samplers.BaseSampler:
    """One for each trial, so that a proposal depends on the study alone and survives a resume."""
    arguments = {key: value for key, value in node.items() if value is not None}
    if str(node.get("_target_")).endswith(".GridSampler"):  # its seed orders the whole grid
        return samplers.GridSampler(_grid(space), seed=node["seed"])
    try:
        made = instantiate(arguments | {"seed": (node["seed"] * MAX_JOBS + trial) % 2**32})
    except Exception as error:
        raise Refusal(f"hydra.sweeper.sampler: {error.__cause__ or error}") from None
    if not isinstance(made, samplers.BaseSampler):
        raise Refusal("hydra.sweeper.sampler._target_ must name a sampler of Optuna's.")
    return made


def _checked(node: dict[str, Any]) -> SweeperKeys:
    try:
        keys = SweeperKeys(**node)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].replace("greater than or equal to", "at least")
        raise Refusal(f"hydra.sweeper.{first['loc'][0]}={first['input']}: {reason}.") from None
    if keys.storage is not None:
        raise Refusal("Leave hydra.sweeper.storage unset: the study is in the sweep's folder.")
    return keys


def _distribution(word: Override) -> distributions.BaseDistribution:
    span: Any = word.value()
    try:
        if isinstance(span, IntervalSweep):
            return _between(span.start, span.end, log="log" in span.tags)
        if isinstance(span, RangeSweep):  # without its stop, as in a grid
            start: Any = span.start
            last = round(start + (range_length(word) - 1) * span.step, 12)
            return _between(min(start, last), max(start, last), step=abs(span.step))
        values_of(word)  # which refuses an empty glob
        choices: Any = list(word.sweep_iterator(transformer=Transformer.encode))
        return distributions.CategoricalDistribution(choices)
    except Refusal:
        raise
    except ValueError as error:
        raise Refusal(f"{word.input_line}: {error}") from None


def _between(low: Any, high: Any, **how: Any) -> distributions.BaseDistribution:
    if all(isinstance(number, int) for number in (low, high, how.get("step", 1))):
        return distributions.IntDistribution(low, high, **how)
    return distributions.FloatDistribution(low, high, **how)


def _grid(space: dict[str, Any]) -> dict[str, Sequence[Any]]:
    grid: dict[str, Sequence[Any]] = {}
    for key, one in space.items():
        if isinstance(one, distributions.CategoricalDistribution):
            grid[key] = one.choices
        elif one.step is None:
            raise Refusal(f"The grid sampler cannot list the interval of {key}. Use range().")
        else:
            count = round((one.high - one.low) / one.step) + 1
            steps = range(min(count, MAX_JOBS + 1))
            grid[key] = [round(one.low + index * one.step, 12) for index in steps]
    if math.prod(map(len, grid.values())) > MAX_JOBS:
        raise too_many_jobs()
    return grid

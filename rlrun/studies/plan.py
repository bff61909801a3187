"""A sweep's jobs, all of them checked before any runs."""

import dataclasses
import itertools
import math
import sys
from collections.abc import Sequence

from hydra.core.override_parser.types import IntervalSweep, Override
from omegaconf import DictConfig, OmegaConf

from rlrun.config.hydra_settings import hydra_loader
from rlrun.config.overrides import is_hydra, parse_overrides
from rlrun.config.request import Request
from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal
from rlrun.studies.job import Composer, job_name

MAX_JOBS = 5_000


def sweep_words(typed: Sequence[Override], request: Request, config: DictConfig) -> list[Override]:
    """The overrides of the jobs: the sweeper's `params`, with typed ones in their place."""
    for word in typed:
        if is_hydra(word) and word.is_sweep_override():
            raise Refusal(f"{word.input_line}: Hydra's own settings cannot be swept. Choose one.")
    params = config.hydra.sweeper.get("params")
    stated = OmegaConf.to_container(params) if params else {}
    assert isinstance(stated, dict)
    lines = [f"{key!s}={str(value).replace(', ', ',')}" for key, value in stated.items()]
    words = [*parse_overrides(lines, sweep=True), *(word for word in typed if not is_hydra(word))]
    loader = hydra_loader(request.catalog)  # for glob(*)
    by_key = {word.get_key_element(): word for word in words}
    return [dataclasses.replace(word, config_loader=loader) for word in by_key.values()]


def grid(words: Sequence[Override]) -> list[list[str]]:
    for word in words:
        if word.is_interval_sweep():
            raise Refusal(f"{word.input_line} needs a sweeper that samples. Add recipe=search.")
    axes = [_values(word, MAX_JOBS + 1) for word in words]
    if math.prod(map(len, axes)) > MAX_JOBS:
        raise Refusal(
            f"This sweep has more than {MAX_JOBS:,} jobs. Split it, or use recipe=search."
        )
    return [list(job) for job in itertools.product(*axes)]


def corners(words: Sequence[Override]) -> list[list[str]]:
    """Jobs that between them try the ends of each of a search's intervals, and its choices."""
    axes = [_values(word, 20) for word in words]
    count = max(map(len, axes), default=1)
    return [[axis[min(index, len(axis) - 1)] for axis in axes] for index in range(count)]


def _values(word: Override, limit: int) -> list[str]:
    if not word.is_sweep_override():
        return [str(word.input_line)]
    span = word.value()
    if isinstance(span, IntervalSweep):
        values = [str(span.start), str(span.end)]
    else:
        values = list(itertools.islice(word.sweep_string_iterator(), limit))
    if not values:
        raise Refusal(f"{word.input_line} gives no values. Check its range.")
    return [f"{word.get_key_element()}={value}" for value in values]


def check_jobs(
    jobs: list[list[str]], composer: Composer, swept: Sequence[str], *, skip_refused: bool
) -> list[tuple[list[str], RunConfig]]:
    """The jobs that can run. Unless `skip_refused`, that must be all of them."""
    accepted, refused = [], []
    for job in jobs:
        try:
            config = composer.compose(job)
            _find_env(config)
            accepted.append((job, config))
        except Refusal as refusal:
            name = job_name(job, swept)
            refused.append((name, str(refusal).removeprefix(f"{name}: ")))
    if refused and not (accepted and skip_refused):
        name, reason = refused[0]
        if not accepted:
            raise Refusal(reason)
        raise Refusal(
            f"Job {name}: {reason}\nThe sweep has not started: "
            f"{len(refused)} of its {len(jobs)} jobs cannot run. "
            "Add --skip-refused to run the rest."
        )
    if len({config.values["experiment"] for _, config in accepted}) > 1:
        raise Refusal("A sweep's jobs share one parent run, and so one experiment. Choose one.")
    for name, reason in refused:
        print(f"Skipped {name}: {reason}", file=sys.stderr)
    return accepted


def _find_env(config: RunConfig) -> None:
    from rlrun.envs.lookup import find_maker

    find_maker(config.values["env"]["id"], config.values["env"]["requires"])

"""From the typed words to a sweep's jobs, all of them checked before any runs."""

import contextlib
import dataclasses
import itertools
import math
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from omegaconf import DictConfig, OmegaConf

from rlrun.config.compose import compose_request
from rlrun.config.overrides import is_hydra, parse_overrides
from rlrun.config.request import Request, read_request
from rlrun.config.tree import dotted, leaves
from rlrun.config.yaml_file import read_yaml
from rlrun.core.errors import Refusal
from rlrun.studies.folder import Job

MAX_JOBS = 5_000
_READ_BY_JOBS = ("hydra.searchpath=", "hydra.job.")


@dataclass(frozen=True)
class Composer:
    typed: list[str]
    config_dir: str | None

    @property
    def sources(self) -> list[str]:
        return [word for word in self.typed if word.lstrip("+").startswith(_READ_BY_JOBS)]

    def request(self, words: Sequence[str]) -> Request:
        parsed = parse_overrides([*self.sources, *words])
        return read_request(parsed, Path(self.config_dir) if self.config_dir else None)

    def job(self, number: int, words: Sequence[str], swept: Sequence[str]) -> Job:
        from rlrun.envs.lookup import find_maker

        config = compose_request(self.request(words), command_line=True, job_num=number)
        find_maker(config.values["env"]["id"], config.values["env"]["requires"])
        return Job(number, job_name(words, swept), list(words), config.to_json(), config.notices)

    def interpolated(self, words: Sequence[str]) -> list[str]:
        """The keys whose values the words and their recipes leave to an interpolation."""
        request = self.request(words)
        said = [(word.key_or_group, word.input_line) for word in request.edits]
        said += [(dotted(key), x) for one in request.recipes for key, x in leaves(one.values)]
        return [key for key, value in said if "${" in str(value)]

    def command(self, words: Sequence[str]) -> str:
        """The one that runs a job of the sweep by itself."""
        words = [word.removesuffix("=null") if word[0] == "~" else word for word in words]
        request = self.request(words)
        if all(layer.values.keys() <= {"hydra"} for layer in request.recipes) and not any(
            "/" not in group for layer in request.recipes for group in layer.choices
        ):
            words = [word for word in words if not word.lstrip("+").startswith("recipe=")]
        elif request.is_sweep:
            words.append("hydra.mode=RUN")  # the recipe would search again
        folder = ["--config-dir", self.config_dir] if self.config_dir else []
        return shlex.join(["rlrun", *folder, *self.sources, *words])


def job_name(words: Sequence[str], swept: Sequence[str]) -> str:
    parts = []
    for word in words:
        key, _, value = word.partition("=")
        if key in swept:
            with contextlib.suppress(ValueError):
                if len(value) > 12 and "." in value:  # a sampled number
                    value = f"{float(value):.4g}"
            parts.append(key.lstrip("+") + "=" + value.strip("'"))
    return " ".join(parts)


def sweep_words(typed: Sequence[Override], request: Request, config: DictConfig) -> list[Override]:
    """The overrides of the jobs. Typed ones replace the sweeper's `params`, and those its space."""
    for word in typed:
        if is_hydra(word) and word.is_sweep_override():
            raise Refusal(f"{word.input_line}: Hydra's own settings cannot be swept. Choose one.")
    params = config.hydra.sweeper.get("params")
    stated = _as_words(OmegaConf.to_container(params) if params else {}, "hydra.sweeper.params")
    stated += [word for word in typed if not is_hydra(word)]
    words = [*_space(config.hydra.sweeper.get("space"), request, stated), *stated]
    by_key = {word.get_key_element().lstrip("+"): word for word in words}
    loader: Any = request.catalog  # for glob(*)
    return [dataclasses.replace(word, config_loader=loader) for word in by_key.values()]


def _space(name: str | None, request: Request, stated: list[Override]) -> list[Override]:
    if name is None:
        return []
    path = request.catalog.find(f"search/{name}")
    if name == "auto":
        chosen: list[Any] = [x.choices["algo"] for x in request.recipes if "algo" in x.choices]
        chosen += [word.value() for word in stated if word.key_or_group == "algo"]
        algo = chosen[-1] if chosen else request.catalog.choose({})[0]["algo"]
        path = request.catalog.find(f"search/{algo}") or request.catalog.find("search/default")
    if path is None:
        raise request.catalog.unknown("search", name, "hydra.sweeper.space: ")
    return _as_words(read_yaml(path).values, str(path))


def _as_words(ranges: Any, where: str) -> list[Override]:
    if not isinstance(ranges, dict) or any(isinstance(x, dict) for x in ranges.values()):
        raise Refusal(f"{where} takes lines such as `algo.lr: interval(0.001, 0.01)`.")
    lines = [f"{key}={str(value).replace(', ', ',')}" for key, value in ranges.items()]
    return parse_overrides(lines, sweep=True)


def grid(words: Sequence[Override]) -> list[list[str]]:
    for word in words:
        if word.is_interval_sweep():
            raise Refusal(f"{word.input_line} needs a sweeper that samples. Add recipe=search.")
    axes = [values_of(word) for word in words]
    if math.prod(map(len, axes)) > MAX_JOBS:
        raise too_many_jobs()
    return [list(job) for job in itertools.product(*axes)]


def corners(words: Sequence[Override]) -> list[list[str]]:
    """Jobs that between them try the ends of each of a search's ranges, and its choices."""
    axes = [_ends_of(word) or values_of(word)[:20] for word in words]
    count = max(map(len, axes), default=1)
    return [[axis[min(index, len(axis) - 1)] for axis in axes] for index in range(count)]


def values_of(word: Override) -> list[str]:
    """A word for each of its values."""
    if not word.is_sweep_override():
        return [str(word.input_line)]
    span = word.value()
    if isinstance(span, RangeSweep) and range_length(word) > MAX_JOBS:  # before Hydra lists it
        raise too_many_jobs()
    values = list(word.sweep_string_iterator())
    if not values:
        raise Refusal(f"{word.input_line} gives no values. Check its range.")
    return [f"{word.get_key_element()}={value}" for value in values]


def range_length(word: Override) -> int:
    span: Any = word.value()
    if not span.step or not math.isfinite(length := (span.stop - span.start) / span.step):
        raise Refusal(f"{word.input_line} never ends. Check its range.")
    if length <= 0:
        raise Refusal(f"{word.input_line} gives no values. Check its range.")
    return math.ceil(round(float(length), 9))


def _ends_of(word: Override) -> list[str]:
    span: Any = word.value()
    if isinstance(span, IntervalSweep):
        ends = [span.start, span.end]
    elif word.is_range_sweep():
        ends = [span.start, round(span.start + (range_length(word) - 1) * span.step, 12)]
    else:
        return []
    return [f"{word.get_key_element()}={end}" for end in ends]


def too_many_jobs() -> Refusal:
    return Refusal(f"This sweep has more than {MAX_JOBS:,} jobs. Split it, or search fewer values.")


def checked_jobs(
    candidates: list[list[str]], composer: Composer, swept: Sequence[str], *, skip_refused: bool
) -> list[Job]:
    """The jobs that can run. Unless `skip_refused`, that must be all of them."""
    accepted: list[Job] = []
    refused = []
    for words in candidates:
        try:
            accepted.append(composer.job(len(accepted), words, swept))
        except Refusal as refusal:
            name = job_name(words, swept)
            refused.append((name, str(refusal).removeprefix(f"{name}: ")))
    if refused and not (accepted and skip_refused):
        name, reason = refused[0]
        if not accepted:
            raise Refusal(reason)
        raise Refusal(
            f"Job {name}: {reason}\nThe sweep has not started: "
            f"{len(refused)} of its {len(candidates)} jobs cannot run. "
            "Add --skip-refused to run the rest."
        )
    if len({job.run_config().values["experiment"] for job in accepted}) > 1:
        raise Refusal("A sweep's jobs share one parent run, and so one experiment. Choose one.")
    for name, reason in refused:
        print(f"Skipped {name}: {reason}", file=sys.stderr)
    return accepted

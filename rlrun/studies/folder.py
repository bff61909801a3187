"""A sweep's folder: the plan, which never changes, and how each job last ended."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal

FORMAT = 2
PLAN, MARKER = "sweep.json", ".sweep"


@dataclass(frozen=True)
class Job:
    number: int
    name: str  # what sets it apart from the others
    words: list[str]
    config: str  # composed, so that later edits of a recipe do not reach it
    notices: list[str]
    tags: dict[str, str] = field(default_factory=dict)
    pause_at: int | None = None  # it stops after its first evaluation from this step on

    def run_config(self) -> RunConfig:
        return replace(RunConfig.from_json(self.config), notices=self.notices)


@dataclass(frozen=True)
class JobOutcome:
    status: Literal["FINISHED", "FAILED", "KILLED", "PAUSED"]
    words: list[str]
    seconds: float  # over all of its stretches
    cause: str = ""
    run_id: str = ""
    steps: int = 0
    eval_return: float | None = None
    evaluations: list[tuple[int, float]] = field(default_factory=list)

    def settles(self, job: Job) -> bool:
        """Whether the job has nothing left to do."""
        if self.status == "PAUSED":
            return job.pause_at is not None and self.steps >= job.pause_at
        return self.status != "KILLED"


@dataclass(frozen=True)
class SearchPlan:
    keys: dict[str, Any]  # of hydra.sweeper, with nothing left to chance
    space: dict[str, str]  # each key's distribution, in Optuna's JSON
    fixed: list[str]  # the words that all trials share
    seeds: list[str]  # a word for each job of a trial; none where a trial is one job


@dataclass(frozen=True)
class Plan:
    typed: list[str]
    config_dir: str | None
    words: list[str]  # the jobs' overrides, with their ranges
    hydra: dict[str, Any]
    jobs: list[Job]  # a grid's; of a search, one that shows what the words composed to
    search: SearchPlan | None
    origin: str = ""  # where the folder was made
    jobs_beside: bool = False  # run folders are its neighbours in outputs/, and not inside it

    @property
    def sweeper(self) -> str:
        return str(self.hydra["runtime"]["choices"]["hydra/sweeper"])

    @property
    def digest(self) -> str:
        return _digest(asdict(self))


@dataclass(frozen=True)
class SweepFolder:
    path: Path
    jobs_beside: bool = False

    def write_plan(self, plan: Plan, parent_id: str) -> None:
        _write(self.path / PLAN, {"format": FORMAT, "parent_id": parent_id, "plan": asdict(plan)})

    def read_plan(self) -> tuple[Plan, str, str]:
        """The plan, the parent run's id, and the digest that the parent must hold."""
        path = self.path / PLAN
        if not path.exists():
            raise Refusal(
                f"{self.path} has no {PLAN}: the sweep never began, or rlrun 0.1 made it and kept "
                "no plan. Resume its runs one by one, and start a sweep of the jobs that are left."
            )
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise Refusal(
                    f"{path} has format {stored['format']!r}, and this release reads {FORMAT}. "
                    "Resume it with the release that made it."
                )
            jobs = [Job(**job) for job in stored["plan"]["jobs"]]
            search = stored["plan"]["search"] and SearchPlan(**stored["plan"]["search"])
            plan = Plan(**stored["plan"] | {"jobs": jobs, "search": search})
            return plan, str(stored["parent_id"]), _digest(stored["plan"])
        except Refusal:
            raise
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise Refusal(
                f"{path} is damaged ({error}). Put back the copy among the artifacts of the "
                "sweep's parent run."
            ) from None

    def run_folder(self, number: int) -> Path:
        if self.jobs_beside:
            return self.path.with_name(f"{self.path.name}_job{number}")
        return self.path / str(number)

    def outcome(self, number: int) -> JobOutcome | None:
        """None also for a damaged record: the job's run folder then tells how far it came."""
        try:
            return _OUTCOME.validate_python(json.loads(self.job_file(number).read_bytes()))
        except (OSError, ValueError, RecursionError):
            return None

    def is_settled(self, job: Job) -> bool:
        outcome = self.outcome(job.number)
        return outcome is not None and outcome.settles(job)

    def record(self, number: int, outcome: JobOutcome) -> None:
        _write(self.job_file(number), asdict(outcome))

    def forget_failure(self, number: int) -> None:
        """So that the job is tried again: its cause may have been mended since."""
        if (outcome := self.outcome(number)) and outcome.status == "FAILED":
            self.job_file(number).unlink()

    def job_file(self, number: int, suffix: str = "json") -> Path:
        return self.path / "jobs" / f"{number}.{suffix}"

    @property
    def stop_file(self) -> Path:
        """While it exists, running jobs save and no more start, on whichever machine."""
        return self.path / ".stop"

    @property
    def abort_file(self) -> Path:
        """While it exists, jobs end without saving."""
        return self.path / ".abort"


_OUTCOME = TypeAdapter(JobOutcome)


def _write(path: Path, content: dict[str, Any]) -> None:
    """Whole or not at all, also across a power cut."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    path.parent.mkdir(exist_ok=True)
    with draft.open("w", encoding="utf-8") as file:
        json.dump(content, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _digest(plan: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(plan).encode()).hexdigest()

"""The files at the top of a run folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal
from rlrun.training.checkpoints import FORMAT, require_known_format

CONFIG, RECIPE, RESULT, LOG = "config.json", "recipe.yaml", "result.json", "rlrun.log"


@dataclass(frozen=True)
class Result:
    run_dir: Path
    run_id: str
    status: str  # as MLflow spells it
    steps: int
    eval_return: float | None  # of the latest evaluation
    eval_return_std: float | None
    steps_per_second: float | None
    signal: int | None = None  # that arrived during the run


_FACTS = ("run_id", "status", "steps", "eval_return", "eval_return_std", "steps_per_second")


def find(run: str | os.PathLike[str]) -> Path:
    """The folder of a run that is given by its folder or by its MLflow id."""
    folder = Path(run).expanduser()
    if not (folder / CONFIG).is_file():
        from rlrun.tracking.lookup import find_run_folder  # a folder needs no MLflow

        folder = find_run_folder(os.fspath(run))
    return folder.resolve()


def write_config(folder: Path, config: RunConfig) -> None:
    _write_json(folder / CONFIG, json.loads(config.to_json()))
    _write(folder / RECIPE, config.recipe_yaml())


def read_config(folder: Path) -> RunConfig:
    read_result(folder)  # which refuses a newer format
    try:
        text = (folder / CONFIG).read_text(encoding="utf-8")
        require_known_format(json.loads(text).get("format"), folder / CONFIG)
        return RunConfig.from_json(text)
    except Refusal:
        raise
    except (OSError, ValueError, LookupError, AttributeError) as error:
        raise Refusal(
            f"{folder} is no usable run folder: cannot read {CONFIG} ({error})."
        ) from None


def write_result(result: Result) -> None:
    _write_json(result.run_dir / RESULT, {name: getattr(result, name) for name in _FACTS})


def read_result(folder: Path) -> Result | None:
    """None for a run that has not ended, or whose result is damaged."""
    try:
        facts: dict[str, Any] = json.loads((folder / RESULT).read_bytes())
        require_known_format(facts["format"], folder / RESULT)
        return Result(folder, *(facts[name] for name in _FACTS))
    except Refusal:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        return None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock with its process, so a killed run leaves none behind."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise Refusal(f"{folder} is being trained by another process. Stop that first.") from None
    except OSError as error:
        raise Refusal(f"Cannot write in {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def _write_json(path: Path, facts: dict[str, Any]) -> None:
    _write(path, json.dumps({"format": FORMAT, **facts}, indent=1) + "\n")


def _write(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)

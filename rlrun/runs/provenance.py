"""What a run ran: the git commit, the user's own modules, and what its resumes have changed."""

import json
import logging
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from rlrun.config.identity import identity_tags
from rlrun.config.run_config import RunConfig
from rlrun.runs.run_folder import CODE, PROVENANCE
from rlrun.system.files import write_whole
from rlrun.system.text import AS_TEXT
from rlrun.system.user_code import git_ignored, imported_files, running_code_digests

log = logging.getLogger("rlrun")


@dataclass(frozen=True)
class Resume:
    step: int
    changed: list[str]  # what makes the run differ from an unbroken one of its final config


@dataclass
class Provenance:
    """The part of a run's identity that its config does not hold."""

    code: dict[str, str] | None = None  # digests by module; earlier releases took none
    resumes: list[Resume] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Provenance":
        with suppress(OSError, ValueError):
            return TypeAdapter(cls).validate_json((folder / PROVENANCE).read_bytes())
        return cls()

    def write(self, folder: Path) -> None:
        write_whole(folder / PROVENANCE, json.dumps(asdict(self), indent=1) + "\n")

    def tags(self, config: RunConfig) -> dict[str, str]:
        resumes = [asdict(resume) for resume in self.resumes] or None
        return identity_tags(secrets=config.secrets, code=self.code, resumes=resumes)


def record_start(
    folder: Path, config: RunConfig, steps: int, changes: Sequence[str]
) -> dict[str, str]:
    """Notes the code and the `changes` that training goes on with. Returns the tags for MLflow."""
    provenance, now = Provenance.read(folder), running_code_digests(config.values)
    # The digests know of files that are never copied, and the copies of the running script.
    edited = [name for name, digest in (provenance.code or {}).items() if now.get(name) != digest]
    has_changed = warn_of_changed_code(folder, edited)
    is_other_code = has_changed if provenance.code is None else bool(edited)
    if is_other_code or not steps:  # or a run of an earlier release would part from its seeds
        provenance.code = now
    if steps and (changed := [*changes, *["code"] * is_other_code]):
        provenance.resumes.append(Resume(steps, changed))
    provenance.write(folder)
    copy_modules(folder, anew_at=steps if has_changed else None)
    tags = provenance.tags(config)
    if has_changed:
        tags |= {f"code_changed.{key.rpartition('.')[2]}": x for key, x in git_tags().items()}
        tags["code_changed.step"] = str(steps)
    return tags


def git_tags() -> dict[str, str]:
    """Of the working directory. A module that git was never given makes the tree dirty too."""

    def git(*arguments: str) -> list[str]:
        options = ["--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false"]
        command = ["git", *options, *arguments]
        done = subprocess.run(command, capture_output=True, check=True, timeout=10)
        return done.stdout.decode(errors="replace").splitlines()

    try:
        top, commit, branch = git("rev-parse", "--show-toplevel", "HEAD", "--abbrev-ref", "HEAD")
        inside = [str(x) for x in imported_files().values() if x.resolve().is_relative_to(top)]
        is_dirty = git("status", "--porcelain", "--untracked-files=no") or (
            inside and git("ls-files", "--others", "--", *inside)
        )
    except (OSError, ValueError, subprocess.SubprocessError):  # no git, repository or commit
        return {}
    facts = {"commit": commit, "branch": branch, "dirty": "true" if is_dirty else "false"}
    return {f"mlflow.source.git.{name}": value for name, value in facts.items()}


def warn_of_changed_code(folder: Path, known: Sequence[str] = ()) -> bool:
    """`known` are modules that have changed, whatever the run's copies show."""
    if changed := _changed_files(folder):
        where = f" What it ran is in {_latest_copy(folder)}."
    else:
        changed, where = list(known), ""
    if changed:
        names = ", ".join(changed).translate(AS_TEXT)
        log.warning(f"The code has changed since this run was trained: {names}.{where}")
    return bool(changed)


def _changed_files(folder: Path) -> list[str]:
    """Those of the run's latest copy that differ now, where they are imported or lie here."""
    if (copy := _latest_copy(folder)) is None:
        return []
    modules, changed = imported_files(), []
    for then in sorted(copy.rglob("*.py")):
        name = then.relative_to(copy).as_posix()
        with suppress(OSError):
            now = modules.get(name, Path(name)).read_bytes()
            if now.splitlines() != then.read_bytes().splitlines():
                changed.append(name)
    return changed


def copy_modules(folder: Path, *, anew_at: int | None = None) -> None:
    """Adds to the latest copy the modules that it lacks, or begins one at the step `anew_at`.

    A file that git ignores is left out: that is where people keep their passwords.
    """
    copy = _latest_copy(folder)
    if anew_at is not None or copy is None:
        steps = max(anew_at or 0, int(copy.name[5:]) + 1 if copy else 0)
        copy = folder / CODE / f"step_{steps:010d}"
    lacking = {name: path for name, path in imported_files().items() if not (copy / name).exists()}
    ignored = git_ignored({x for path in lacking.values() for x in (path, path.resolve())})
    try:
        for name, path in lacking.items():
            if ignored.isdisjoint([path, path.resolve()]):
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                write_whole(copy / name, path.read_bytes())
    except OSError as error:
        log.warning(f"Your modules could not be copied to {copy}: {error.strerror}.")


def copies(folder: Path) -> list[Path]:
    return sorted((folder / CODE).glob("step_" + "[0-9]" * 10))


def _latest_copy(folder: Path) -> Path | None:
    return max(copies(folder), default=None)

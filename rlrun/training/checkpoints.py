"""A run's `checkpoints/` folder.

`step_N/` holds the policy and everything else that training needs; `best_N/` holds a policy. Each
is written under another name and then renamed, so it is there whole or not at all.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from rlrun.core.errors import Refusal
from rlrun.core.records import State
from rlrun.released.checkpoints import migrated
from rlrun.training import archive

FORMAT = 2  # of checkpoints, config.json and result.json
MANIFEST = "manifest.json"
log = logging.getLogger("rlrun")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    manifest: dict[str, Any]

    def load(self, part: str) -> State:
        return migrated(archive.load(self.folder, part), part, self.manifest["format"])


def require_known_format(found: Any, path: Path) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise Refusal(
            f"{path} has format {found}, from a newer rlrun; this one reads up to format {FORMAT}. "
            "Upgrade rlrun."
        )


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "checkpoints"

    def listed(self, kind: str) -> list[Path]:
        """Newest first."""
        names = [x for x in self.folder.glob(f"{kind}_*") if x.name.partition("_")[2].isdigit()]
        return sorted(names, key=lambda path: int(path.name.partition("_")[2]), reverse=True)

    def save(
        self, kind: str, steps: int, parts: Mapping[str, State], *, keep: int, **facts: Any
    ) -> None:
        """Raises OSError if it cannot, and then leaves the earlier ones as they were."""
        draft, final = self.folder / ".draft", self.folder / f"{kind}_{steps:010d}"
        shutil.rmtree(draft, ignore_errors=True)
        try:
            draft.mkdir(parents=True)
            for part, state in parts.items():
                archive.save(state, draft, part)
            digests = {path.name: _digest(path) for path in sorted(draft.iterdir())}
            manifest = {"format": FORMAT, "steps": steps, **facts, "sha256": digests}
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
            for path in draft.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            self._discard(final)
            draft.rename(final)
        except SafetensorError as error:
            raise OSError(str(error)) from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        # Any that are ahead of this one are damaged, or from before a resume.
        others = [path for path in self.listed(kind) if path != final]
        behind = [path for path in others if path.name < final.name]
        for path in set(others) - set(behind[: keep - 1]):
            self._discard(path)

    def latest(self, kind: str, parts: Sequence[str]) -> Checkpoint | None:
        """The newest whose `parts` are intact, or None if the run has saved none."""
        listed = self.listed(kind)
        for folder in listed:
            try:
                return _verified(folder, parts)
            except Refusal:
                raise
            except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                log.warning(f"The checkpoint {folder} is damaged, and is passed over: {error}")
        if listed:
            raise Refusal(f"Every checkpoint in {self.folder} is damaged or incomplete.")
        return None

    def _discard(self, folder: Path) -> None:
        """Renames first, so that a kill never leaves half a checkpoint under a real name."""
        if folder.exists():
            bin_ = self.folder / ".discarded"
            shutil.rmtree(bin_, ignore_errors=True)
            shutil.rmtree(folder.rename(bin_))


def _verified(folder: Path, parts: Sequence[str]) -> Checkpoint:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    require_known_format(manifest["format"], folder)
    if manifest["steps"] != int(folder.name.partition("_")[2]):
        raise ValueError(f"{MANIFEST} is of step {manifest['steps']}")
    for part in parts:
        for name in archive.file_names(part):
            if _digest(folder / name) != manifest["sha256"][name]:
                raise ValueError(f"{name} does not match its checksum")
    return Checkpoint(folder, manifest)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

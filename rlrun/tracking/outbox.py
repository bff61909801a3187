"""The files that a run still owes the store, listed on disk so that the list outlives a kill."""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter


@dataclass(frozen=True)
class Upload:
    artifact: str  # a file or directory, relative to the run folder
    folder: str | None  # among the run's artifacts
    table: bool = False
    model: bool = False


class Outbox:
    """A file per upload, so that `rlrun eval` can add to a run that is still training."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / ".outbox"
        self._uploads: dict[str, Upload] = {}

    def recover(self) -> None:
        """Takes over what earlier processes left."""
        for path in sorted(self._folder.glob("*.json")):
            try:
                self._uploads[path.name] = TypeAdapter(Upload).validate_json(path.read_bytes())
            except (OSError, ValueError):
                self.remove(path.name)

    def add(self, upload: Upload) -> None:
        outdated = [name for name, other in self.items() if other == upload]
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        with suppress(OSError):  # on a full disk it is still sent from memory
            self._folder.mkdir(exist_ok=True)
            (self._folder / name).write_text(json.dumps(asdict(upload)), encoding="utf-8")
        self._uploads[name] = upload
        for name in outdated:
            self.remove(name)

    def items(self) -> list[tuple[str, Upload]]:
        return list(self._uploads.copy().items())

    def remove(self, name: str) -> None:
        self._uploads.pop(name, None)
        with suppress(OSError):
            (self._folder / name).unlink()

    def tidy(self) -> None:
        with suppress(OSError):  # it stays while it holds anything
            self._folder.rmdir()

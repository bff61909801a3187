"""What a run still owes the store besides points, kept on disk so that it outlives the process."""

import json
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

# One of {"artifact", "folder", "table"}, {"params"}, {"tags"} and {"status", "end_time"}.
Parcel: TypeAlias = dict[str, Any]


class Outbox:
    """A file per parcel, so that `rlrun eval` can add to a run that is still training."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / ".outbox"
        self._parcels: dict[str, Parcel] = {}

    def recover(self, *, keep_status: bool) -> None:
        """Take over what earlier processes left, but for a status: it is no longer ours to set."""
        for path in sorted(self._folder.glob("*.json")):
            with suppress(OSError, ValueError):
                parcel = json.loads(path.read_bytes())
                if "status" not in parcel:
                    self._parcels[path.name] = parcel
                elif not keep_status:
                    path.unlink()

    def add(self, parcel: Parcel) -> None:
        outdated = [
            name
            for name, other in self.items()
            if other == parcel or ("status" in other and "status" in parcel)
        ]
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        with suppress(OSError):  # on a full disk it is still sent from memory
            self._folder.mkdir(exist_ok=True)
            (self._folder / name).write_text(json.dumps(parcel), encoding="utf-8")
        self._parcels[name] = parcel
        for name in outdated:
            self.remove(name)

    def items(self) -> list[tuple[str, Parcel]]:
        return list(self._parcels.copy().items())

    def remove(self, name: str) -> None:
        self._parcels.pop(name, None)
        with suppress(OSError):
            (self._folder / name).unlink()

    def tidy(self) -> None:
        with suppress(OSError):  # it stays while it holds anything
            self._folder.rmdir()

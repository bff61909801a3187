"""`mlflow.json` in a run folder: which MLflow run this is, and in which store."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlrun.core.errors import Refusal
from rlrun.tracking.address import Address

LINK_FILE = "mlflow.json"


@dataclass(frozen=True)
class Link:
    run_id: str
    addresses: tuple[Address, ...]  # where the run may be, likeliest first


def write_link(folder: Path, run_id: str, address: Address) -> None:
    link = {"format": 1, "run_id": run_id, "store": address.public}
    if address.database:  # still right after the folder and the store are moved together
        link["relative_store"] = os.path.relpath(address.database, folder)
    draft = folder / f".{LINK_FILE}.{os.getpid()}"
    draft.write_text(json.dumps(link, indent=2) + "\n", encoding="utf-8")
    draft.replace(folder / LINK_FILE)


def read_link(folder: Path) -> Link | None:
    """The folder's run. Without `mlflow.json`, it is the one that `result.json` names."""
    for name in (LINK_FILE, "result.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads((folder / name).read_bytes())
            if saved["run_id"]:
                return Link(str(saved["run_id"]), _addresses(folder, saved))
    return None


def _addresses(folder: Path, saved: dict[str, str]) -> tuple[Address, ...]:
    found = []
    if "relative_store" in saved:
        found.append(Address.of_file(folder / saved["relative_store"]))
    if "store" in saved:
        found.append(Address.parse(saved["store"]))
    with suppress(Refusal):
        current = Address.current()  # the only one with credentials, so it replaces its likeness
        found = [current if other.public == current.public else other for other in found]
        found.append(current)
    return tuple(dict.fromkeys(found))

"""Giving each run a folder that no other run has."""

import itertools
import re
from datetime import datetime
from pathlib import Path

from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal

OUTPUTS = "outputs"


def claim_run_folder(config: RunConfig) -> Path:
    """A new folder under outputs/, or the user's own, as an absolute path."""
    if config.run_dir is None:
        return claim_new_folder(f"{config.choices['algo']}_{config.choices['env']}")
    return claim_named_folder(config.run_dir, "hydra.run.dir", ".run")


def claim_new_folder(label: str) -> Path:
    label = re.sub(r"[^A-Za-z0-9_-]+", "-", label)[:60]
    name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}"
    outputs = Path(OUTPUTS).absolute()
    try:
        outputs.mkdir(exist_ok=True)
        for number in itertools.count(1):
            folder = outputs / (name if number == 1 else f"{name}_{number}")
            try:
                folder.mkdir()  # atomic: of several processes, exactly one succeeds
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise Refusal(
            f"Cannot make a folder in {outputs}: {error.strerror}. Run from another folder."
        ) from None
    return folder


def claim_named_folder(folder: Path, key: str, marker: str) -> Path:
    """The user may have made the folder already, so the claim is the creation of a file in it."""
    taken = Refusal(f"{key}={folder} already holds a run. Name a new folder, or resume that run.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"Cannot make {key}={folder}: {error.strerror}. Name another.") from None
    if any((folder / name).exists() for name in ("recipe.yaml", "result.json", "checkpoints")):
        raise taken
    try:
        (folder / marker).touch(exist_ok=False)
    except FileExistsError:
        raise taken from None
    except OSError as error:
        raise Refusal(f"Cannot write in {key}={folder}: {error.strerror}. Name another.") from None
    return folder

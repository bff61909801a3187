"""`rlrun resume SWEEP`. A folder is data: only a plan that this user's store knows is followed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf

from rlrun.config.hydra_settings import compose_hydra_node
from rlrun.config.overrides import parse_overrides
from rlrun.config.request import read_request
from rlrun.config.tree import assign, lookup
from rlrun.core.errors import Refusal
from rlrun.studies.folder import MARKER, PLAN, Plan, SweepFolder


def find_sweep(name: str) -> Path | None:
    """The folder of a sweep that is given by it or by its parent run's id. None for all else."""
    path = Path(name).expanduser()
    if name and path.is_dir():
        signs = (PLAN, MARKER, "jobs", "report.csv")
        is_run = (path / "config.json").exists()
        return path.resolve() if not is_run and any((path / x).exists() for x in signs) else None
    if not re.fullmatch("[0-9a-f]{32}", run_id := name.strip().lower()):
        return None
    from rlrun.tracking.sweep import sweep_folder

    return sweep_folder(run_id)


def resume_sweep(path: Path, overrides: Sequence[str] = ()) -> int:
    """Returns the exit status."""
    from rlrun.studies.course import carry_out
    from rlrun.tracking.sweep import planned_digest

    for entry in (*path.rglob("*"), *path.parent.iterdir()):
        is_own = entry.is_relative_to(path) or entry.name.startswith(f"{path.name}_job")
        if is_own and entry.is_symlink() and not entry.resolve().is_relative_to(path):
            raise Refusal(f"{entry} is a link that leads out of the sweep's folder. Remove it.")
    plan, parent_id, digest = SweepFolder(path).read_plan()
    if planned_digest(parent_id) != digest:
        raise Refusal(
            f"{path / PLAN} has changed since its sweep began. Put back the copy among the "
            "artifacts of the parent run."
        )
    if plan.sweeper not in ("basic", "optuna"):
        raise Refusal(f"hydra/sweeper={plan.sweeper} keeps no state. Resume its runs one by one.")
    if plan.origin != str(path):
        _drop_old_surroundings(plan)
    if overrides:
        _change_launcher(plan.hydra, overrides)
    is_beside = plan.jobs_beside and path.parent == Path("outputs").resolve()
    return carry_out(plan, SweepFolder(path, is_beside), parent_id)


def _drop_old_surroundings(plan: Plan) -> None:
    """A folder that has moved may be a stranger's, sent with its store."""
    if plan.hydra["runtime"]["choices"]["hydra/launcher"] != "basic":
        print("This sweep has moved, so its launcher's settings apply only if you type them again.")
        _change_launcher(plan.hydra, ["hydra/launcher=basic"])
    for address in {job.run_config().values["workers"].get("address") for job in plan.jobs}:
        if address not in (None, "auto", os.environ.get("RAY_ADDRESS")):
            raise Refusal(
                f"This sweep has moved, and names the Ray cluster {address!r}. To use that "
                "cluster, set RAY_ADDRESS to it."
            )
    variables = plan.hydra["job"]["env_set"]
    for name in [name for name in variables if name.startswith(("MLFLOW_", "RAY_"))]:
        print(f"This sweep has moved, so it no longer sets {name!r}.")
        del variables[name]


def _change_launcher(hydra: dict[str, Any], overrides: Sequence[str]) -> None:
    words = parse_overrides(overrides)
    keys = [word.key_or_group for word in words]
    for key in keys:
        if not re.match(r"hydra(/launcher$|\.launcher\.)", key):
            raise Refusal(
                f"{key} cannot change when a sweep is resumed; only hydra/launcher and its "
                "settings can. Start a new sweep, or resume one of its runs."
            )
    choices = hydra["runtime"]["choices"]
    same = [] if "hydra/launcher" in keys else [f"hydra/launcher={choices['hydra/launcher']}"]
    node = compose_hydra_node(read_request([*parse_overrides(same), *words]), RunMode.MULTIRUN)
    composed: Any = OmegaConf.to_container(node.hydra)
    choices["hydra/launcher"] = composed["runtime"]["choices"]["hydra/launcher"]
    for path in [tuple(key.split(".")[1:]) for key in keys] if same else [("launcher",)]:
        assign(hydra, path, lookup(composed, path, None))

"""Modules and names of earlier releases, and where they are now."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# Modules that are gone, each with those that now hold its names.
MOVED: dict[str, list[str]] = {
    "api": [],
    "api.build": ["wiring.build", "wiring.actors"],
    "api.build_algorithm": ["wiring.algorithm", "wiring.optimizer"],
    "api.build_envs": ["wiring.envs", "wiring.replay"],
    "api.build_replay": ["wiring.replay"],
    "api.evaluate": ["runs.evaluate"],
    "api.export": ["runs.export"],
    "api.instantiate": ["wiring.instantiate"],
    "api.load": ["runs.load"],
    "api.machine": ["wiring.machine"],
    "api.report": ["reports.report"],
    "api.report_figure": ["reports.figure", "reports.curves"],
    "api.report_groups": ["reports.groups"],
    "api.report_rows": ["reports.rows"],
    "api.report_table": ["reports.table"],
    "api.resume": ["runs.resume"],
    "api.run_folder": ["runs.run_folder"],
    "api.session": ["runs.session"],
    "api.train": ["runs.train"],
    "api.video": ["runs.video"],
    "cli.endings": ["core.endings"],
    "cli.sweep": ["studies.sweep"],
    "cli.sweep_job": ["studies.job", "studies.plan"],
    "cli.sweep_plan": ["studies.plan"],
    "config.schema": ["core.keys", "config.checking"],
    "models.encoder": ["models.encoders"],
    "tracking.courier": ["tracking.sender"],
    "workers.orphans": ["core.keeper"],
}
# Single names, as module:name.
RENAMED = {
    "algos.impala:Impala": "algos.impala:IMPALA",
    "algos.policy_gradient:actor_critic_loss": "released.losses:actor_critic_loss",
    "algos.targets:Follower": "algos.targets:TargetUpdater",
    "algos.update:GradientOnly": "training.a3c:GradientOnly",
    "envs.pool:ACTION_LOG_BYTES": "envs.local_pool:ACTION_LOG_BYTES",
    "envs.pool:ACTION_LOG_STEPS": "envs.local_pool:ACTION_LOG_STEPS",
    "models.network:Trunk": "models.network:Network",
    "policies.features:HandMade": "policies.own_features:HandMade",
    "tracking.courier:Courier": "tracking.sender:Sender",
    "training.actors:GradientActor": "training.a3c:GradientActor",
}


def current_target(target: str) -> str:
    """Today's spelling of a stored `_target_`."""
    module, _, name = target.removeprefix("rlrun.").rpartition(".")
    now = RENAMED.get(f"{module}:{name}") if target.startswith("rlrun.") else None
    return target if now is None else f"rlrun.{now.replace(':', '.')}"


def keep_importable() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, module = fullname.partition(".")
        if package == "rlrun" and module in MOVED:
            return ModuleSpec(fullname, _Aliasing(None), is_package=not MOVED[module])
        if package == "rlrun" and any(name.startswith(f"{module}:") for name in RENAMED):
            spec = PathFinder.find_spec(fullname, path)
            assert spec is not None
            spec.loader = _Aliasing(spec.loader)
            return spec
        return None


class _Aliasing(Loader):
    """Runs the module, if it still exists, and has it answer for its former names."""

    def __init__(self, loader: Loader | None) -> None:
        self._loader = loader

    def exec_module(self, module: ModuleType) -> None:
        own = module.__name__.removeprefix("rlrun.")

        def former(name: str) -> Any:
            if now := RENAMED.get(f"{own}:{name}"):
                return pkgutil.resolve_name(f"rlrun.{now}")
            for home in MOVED.get(own, []) if name != "__path__" else []:
                if hasattr(found := pkgutil.resolve_name(f"rlrun.{home}:"), name):
                    return getattr(found, name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = former
        if self._loader is not None:
            self._loader.exec_module(module)

"""The declarations of the parts that a config chooses."""

import pkgutil
from contextlib import suppress

from rlrun.config.tree import Tree
from rlrun.core.errors import Refusal
from rlrun.core.imports import resolve
from rlrun.core.keys import Declaration, declared

SECTIONS = {
    "model": "rlrun.models.options:ModelKeys",
    "critic": "rlrun.models.options:CriticKeys",
    "env": "rlrun.envs.keys:EnvKeys",
    "eval": "rlrun.envs.keys:EvalKeys",
    "workers": "rlrun.workers.keys:WorkerKeys",
    "checkpoint": "rlrun.training.keys:CheckpointKeys",
    "log": "rlrun.training.keys:LogKeys",
}


def declarations(values: Tree) -> dict[str, Declaration]:
    parts = {}
    for section, name in SECTIONS.items():
        with suppress(ImportError, AttributeError):
            parts[section] = pkgutil.resolve_name(name)
    nodes = {f"callbacks.{name}": node for name, node in values["callbacks"].items()}
    for section, node in {"algo": values["algo"], "replay": values["replay"], **nodes}.items():
        with suppress(Refusal):
            parts[section] = resolve(str(node["_target_"]), f"{section}._target_")
    return {
        f"{section}.{name}": one
        for section, part in parts.items()
        if isinstance(part, type)
        for name, one in declared(part).items()
    }

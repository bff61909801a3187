"""`init_from`: a new run that starts from another's weights, normalisers and model settings."""

import copy
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlrun.config.resuming import overridden
from rlrun.config.run_config import RunConfig
from rlrun.config.tree import ABSENT, dotted, leaves, lookup
from rlrun.core.errors import Refusal
from rlrun.core.records import State
from rlrun.runs import run_folder
from rlrun.runs.opponents import with_opponent_runs
from rlrun.runs.trust import named_code, require_trust
from rlrun.tracking.link import read_link
from rlrun.training.checkpoints import FORMAT, Checkpoint, Checkpoints

if TYPE_CHECKING:  # a sweep is planned without torch
    from rlrun.envs.spaces.codec import Codec
    from rlrun.learning.algorithm import Algorithm
    from rlrun.training.loop import Loop

log = logging.getLogger("rlrun")
# These keys of `model` do not change what given weights compute, so the new run has its own.
_NOT_OF_THE_WEIGHTS = ("orthogonal", "log_std", "sde_every")
_PARTIAL = "add init_partial=true to take only what fits by name and shape"


def with_origin(config: RunConfig) -> RunConfig:
    """The config with the origin's model settings, and with `init_digest` naming its weights.

    The runs that it names as players are settled here too.
    """
    config = with_opponent_runs(config)
    if config.values["init_from"] is None:  # perhaps typed over the recipe of a run that had one
        return replace(config, values=config.values | {"init_digest": None, "init_partial": False})
    folder, found = _find(config.values)
    values = config.values | {"init_digest": found.digest}
    if values["init_from"] == "last":  # which will soon be this run
        values["init_from"] = str(folder)
    if values["init_partial"]:
        return replace(config, values=values)

    origin, ours = run_folder.read_config(folder), config.values["model"]
    model = copy.deepcopy(origin.values["model"]) | {key: ours[key] for key in _NOT_OF_THE_WEIGHTS}
    changed = _changed_keys(model, ours)
    if not changed:
        return replace(config, values=values)
    _refuse_clash(config, origin, changed)
    choice = {"model": origin.choices["model"]}
    require_trust(folder / run_folder.CONFIG, named_code(changed, choice))
    taken = " ".join(f"{key}={value}" for key, value in changed.items() if value is not ABSENT)
    secrets = {key: x for key, x in origin.secrets.items() if key.startswith("model.")}
    config = replace(
        config,
        values=values | {"model": model},
        choices=config.choices | choice,
        secrets=secrets | config.secrets,
        notices=[*config.notices, f"model settings of init_from: {taken}"],
    )
    try:
        return overridden(config, [])  # this algorithm may not take that model
    except Refusal as refusal:
        raise Refusal(f"With the model of init_from ({taken}): {refusal} Or {_PARTIAL}.") from None


def _find(values: Mapping[str, Any]) -> tuple[Path, Checkpoint]:
    run, digest = values["init_from"], values["init_digest"]
    try:
        folder = run_folder.find(run)
        checkpoints = Checkpoints(folder)
        found = checkpoints.choose("final") if digest is None else checkpoints.with_digest(digest)
    except Refusal as refusal:
        raise Refusal(f"init_from: {refusal}") from None
    if found is None:
        raise Refusal(
            f"init_from={run} does not hold the weights that this recipe started from "
            f"(init_digest={digest}). To start from its final weights, add init_digest=null."
        )
    return folder, found


def _changed_keys(theirs: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """Each key at which two model sections differ, with the value in `theirs`."""
    keys = [key for model in (theirs, ours) for key, _ in leaves(model)]
    return {
        dotted(("model", *key)): lookup(theirs, key)
        for key in keys
        if lookup(theirs, key) != lookup(ours, key)
    }


def _refuse_clash(config: RunConfig, origin: RunConfig, changed: Mapping[str, Any]) -> None:
    there = {
        key: "does not set it" if value is ABSENT else f"has {key}={value}"
        for key, value in changed.items()
        # The user may have set a section whole, or a key inside one that the origin has as null.
        if any(_overlap(key, typed) for typed in config.user_keys - {"model"})
    }
    if "model" in config.user_keys and config.choices["model"] != origin.choices["model"]:
        there = {"model": f"has model={origin.choices['model']}"} | there
    for key, setting in there.items():
        raise Refusal(
            f"{key} clashes with init_from={config.values['init_from']}, which {setting}. Its "
            f"weights would act differently. Leave {key} out, or {_PARTIAL}."
        )


def _overlap(key: str, other: str) -> bool:
    return f"{key}.".startswith(f"{other}.") or f"{other}.".startswith(f"{key}.")


def read_origin(values: Mapping[str, Any], loop: "Loop") -> tuple[State, dict[str, str]]:
    """The policy that `with_origin` chose, and the tags that name it."""
    folder, found = _find(values)
    stored = found.load("policy") if found.manifest["format"] == FORMAT else {}
    first, *others = (_policy_for(one, found, stored) for one in loop.teams)
    for one, policy in zip(loop.teams, (first, *others), strict=True):
        _require_fit(values, policy, one.learner.algorithm, one.run.codec)
    peers = {peer.team: policy["weights"] for peer, policy in zip(loop.peers, others, strict=True)}
    link = read_link(folder)
    tags = {"init_from": link.run_id if link else str(folder), "init_from.steps": str(found.steps)}
    return first | ({"peers": peers} if peers else {}), tags


def _policy_for(loop: "Loop", origin: Checkpoint, stored: State) -> State:
    """That of the origin's team which had this team's first agent, or else that of its first."""
    for team, weights in stored.get("peers", {}).items():
        if loop.run.codec.agents[0] in (codec := stored["game"]["learners"][team])["agents"]:
            return {"weights": weights, "codec": codec}
    return {"weights": origin.weights(loop.run.model), "codec": origin.codec()}


def _require_fit(
    values: Mapping[str, Any], policy: State, algorithm: "Algorithm", codec: "Codec"
) -> None:
    run = values["init_from"]
    theirs, ours = _flat(policy["weights"]), _flat(algorithm.policy.weights())
    trained = {f"model/{name}" for name, _ in algorithm.model.named_parameters()}
    fitting = _fitting(theirs, ours)
    if not trained & fitting:
        raise Refusal(
            f"None of the weights of init_from={run} fits this run's model. Choose the same "
            f"algorithm and model. {_misfits(theirs, ours)}"
        )
    # On other spaces the first and last layers have to be new. On the same, nothing forces it.
    acting = {name for name in trained if name.startswith(f"model/{algorithm.policy.role}.")}
    new = sorted((acting & theirs.keys()) - fitting)
    has_same_spaces = codec.from_json(policy["codec"]).to_json() == codec.to_json()
    if new and not values["init_partial"] and has_same_spaces:
        raise Refusal(
            f"This run's policy cannot start as that of init_from={run}, since "
            f"{', '.join(name.removeprefix('model/') for name in new)} would be new. Choose an "
            f"algorithm with the same kind of policy, or {_PARTIAL}."
        )


def start_from(origin: Checkpoint, loop: "Loop") -> None:
    """`origin` holds what `read_origin` gave."""
    _take_weights(origin.weights(loop.run.model), loop.learner.algorithm)
    for peer in loop.peers:
        _take_weights(origin.load("policy")["peers"][peer.team], peer.learner.algorithm)


def _take_weights(weights: State, algorithm: "Algorithm") -> None:
    own = algorithm.policy.weights()
    theirs, ours = _flat(weights), _flat(own)
    fitting = _fitting(theirs, ours)
    if misfits := _misfits(theirs, ours):
        log.warning(f"init_from: not every weight fits. {misfits}")

    def merged(node: Any, path: str) -> Any:
        if isinstance(node, Mapping):
            return {key: merged(child, f"{path}{key}/") for key, child in node.items()}
        if isinstance(node, list):
            return [merged(child, f"{path}{index}/") for index, child in enumerate(node)]
        return theirs[path[:-1]] if path[:-1] in fitting else node

    algorithm.policy.load_weights(merged(own, ""))
    if algorithm.target is not None:
        now = algorithm.model.state_dict()
        algorithm.target.load_state_dict(
            {name: now[name] for name in algorithm.target.state_dict()}
        )


def _flat(node: Any, path: str = "") -> dict[str, Any]:
    if not isinstance(node, Mapping | list):
        return {path[:-1]: node}
    items = node.items() if isinstance(node, Mapping) else enumerate(node)
    return {name: x for key, child in items for name, x in _flat(child, f"{path}{key}/").items()}


def _alike(theirs: dict[str, Any], ours: dict[str, Any]) -> set[str]:
    return {name for name in theirs.keys() & ours if np.shape(theirs[name]) == np.shape(ours[name])}


def _fitting(theirs: dict[str, Any], ours: dict[str, Any]) -> set[str]:
    """A layer comes whole or not at all: a normaliser's count is wrong without its mean."""
    layer = {name: re.sub(r"[./][^./]*$", "", name) for name in ours}
    alike = _alike(theirs, ours)
    unfit = {layer[name] for name in (theirs.keys() & ours) - alike}
    return {name for name in alike if layer[name] not in unfit}


def _misfits(theirs: dict[str, Any], ours: dict[str, Any]) -> str:
    groups = {
        "Of another shape, and so new": [
            f"{name} ({list(np.shape(theirs[name]))} there, {list(np.shape(our))} here)"
            for name, our in ours.items()
            if name in theirs and np.shape(theirs[name]) != np.shape(our)
        ],
        "Of the same layers, and so new": sorted(_alike(theirs, ours) - _fitting(theirs, ours)),
        "Only here, and so new": [name for name in ours if name not in theirs],
        "Only there, and so left out": [name for name in theirs if name not in ours],
    }
    return " ".join(f"{label}: {_listed(names)}." for label, names in groups.items() if names)


def _listed(names: list[str], most: int = 12) -> str:
    shown = ", ".join(name.removeprefix("model/") for name in names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown

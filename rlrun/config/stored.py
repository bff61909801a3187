"""Completing a stored config with the keys that were added after it was written."""

import copy

from rlrun.config.catalog import GROUPS, Catalog, Choices
from rlrun.config.tree import ABSENT, Tree, assign, dotted, leaves, lookup
from rlrun.released.config import FORMER_BEHAVIOUR, with_current_targets


def completed(stored: Tree, choices: dict[str, str]) -> Tree:
    values: Tree = with_current_targets(stored)
    catalog = Catalog()
    wanted: Choices = {group: choices[group] for group in GROUPS}
    catalog.recorded = {f"{group}/{option}" for group, option in wanted.items()}
    wanted["env"] = "CartPole-v1"  # what an env's file says today is no part of this run
    wanted["callbacks"] = [
        name
        for name, node in values["callbacks"].items()
        if node["_target_"].startswith("rlrun.") and catalog.find(f"callbacks/{name}")
    ]
    defaults: Tree = {}
    for layer in catalog.choose(wanted)[1]:
        for key, value in leaves(layer.values):
            assign(defaults, key, value)
    for key, value in leaves(defaults):
        is_set = any(not isinstance(lookup(values, key[:n], {}), dict) for n in range(1, len(key)))
        if key[0] != "hydra" and not is_set and lookup(values, key) is ABSENT:
            assign(values, key, copy.deepcopy(FORMER_BEHAVIOUR.get(dotted(key), value)))
    return values

"""Which parts of a config may change when a run is resumed."""

import copy
from collections.abc import Sequence

from rlrun.config.catalog import Catalog
from rlrun.config.compose import compose_request
from rlrun.config.declarations import declarations
from rlrun.config.merging import typed_values
from rlrun.config.overrides import parse_overrides
from rlrun.config.recipes import recipe_layers
from rlrun.config.request import Request, read_request
from rlrun.config.run_config import RunConfig
from rlrun.config.tree import Key, dotted, lookup
from rlrun.config.yaml_file import parse_yaml
from rlrun.core.errors import Refusal

SECTIONS = ("total_steps", "eval", "checkpoint", "log", "device", "threads", "compile", "workers")
# No checkpoint holds these, and they do not shape anything that one holds.
ALGO_KEYS = (
    *("gamma", "lr", "lr_end", "critic_lr", "max_grad_norm", "grad_clip", "vf_coef"),
    *("entropy_coef", "entropy_coef_end", "normalize_advantages", "gae_lambda", "epochs"),
    *("batch_size", "clip", "clip_end", "value_clip", "kl_coef", "target_kl", "rho_bar", "c_bar"),
    *("policy_lr", "updates", "warmup_steps", "target_every", "double", "epsilon", "epsilon_end"),
    *("epsilon_fraction", "tau", "target_entropy", "policy_delay", "noise", "target_noise"),
    *("target_noise_clip", "logit_penalty"),
)


def resumed(config: RunConfig, overrides: Sequence[str]) -> RunConfig:
    if not overrides:
        return RunConfig(copy.deepcopy(config.values), dict(config.choices))
    same = {f"{group}={option}" for group, option in config.choices.items()}  # its file may be gone
    request = read_request(parse_overrides([word for word in overrides if word not in same]))
    _refuse_other_choices(request, config)
    changed = _recomposed(config, request)
    for word in request.edits:
        for key, _ in typed_values(word):
            if not _may_change(key, changed) and lookup(changed.values, key) != lookup(
                config.values, key
            ):
                raise _refusal(dotted(key))
    choices = config.choices | {"workers": changed.choices["workers"]}
    return RunConfig(changed.values, choices)


def overridden(config: RunConfig, words: Sequence[str]) -> RunConfig:
    """A stored config with some values changed, and checked as a new run's are."""
    request = Request(Catalog(), edits=parse_overrides(words))
    return RunConfig(_recomposed(config, request).values, dict(config.choices))


def _recomposed(config: RunConfig, request: Request) -> RunConfig:
    stored = parse_yaml(config.recipe_yaml().encode(), "The run's config")
    request.recipes = recipe_layers(copy.deepcopy(stored), None, request.catalog, [])
    return compose_request(request, command_line=True)


def _refuse_other_choices(request: Request, config: RunConfig) -> None:
    """Leaves only the choice of workers in the request."""
    for word in request.hydra:
        raise _refusal(word.key_or_group)
    if request.recipe_names:
        raise _refusal("recipe")
    if not set(request.added_callbacks) <= config.values["callbacks"].keys():
        raise _refusal("callbacks")
    for group in [group for group in request.choices if group != "workers"]:
        option = request.choices.pop(group)
        if isinstance(option, list):
            option = ",".join(option) or "none"
        if option != config.choices.get(group):
            raise _refusal(group)


def _may_change(key: Key, config: RunConfig) -> bool:
    name = dotted(key).removesuffix("_end").removesuffix("_fraction").removesuffix("_schedule")
    if (declaration := declarations(config.values).get(name)) and declaration.resumable:
        return True
    return key[0] in SECTIONS or (key[0] == "algo" and dotted(key[1:]) in ALGO_KEYS)


def _refusal(name: str) -> Refusal:
    return Refusal(
        f"{name} cannot change when a run is resumed. Leave it out, or start a new run from this "
        "one's recipe.yaml."
    )

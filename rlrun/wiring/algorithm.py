"""The algorithm and its model, from a config."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError

from rlrun import algos
from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal
from rlrun.core.imports import is_rlruns
from rlrun.core.keys import declared
from rlrun.core.schedule import Schedule, with_schedules
from rlrun.core.seeding import stream
from rlrun.core.spec import EnvSpec
from rlrun.learning import ignored
from rlrun.learning.algorithm import Algorithm, Setup, attribute_keys
from rlrun.learning.keys import LearnerKeys
from rlrun.models.actor_critic import ActorCritic
from rlrun.system.instantiate import arguments, factory, instantiate, target_of
from rlrun.wiring.model import model_options

# A constructor is passed one of these only if it names it.
_COMMON_KEYS = {"needs", "gamma", "lr", *declared(LearnerKeys)}
_KINDS = {
    "discrete": "Discrete actions",
    "multi_discrete": "actions of several discrete parts",
    "continuous": "continuous (Box) actions",
    "mixed": "actions with discrete and continuous parts",
}
_ALSO_SERVED_BY = {"discrete": "ppo or dqn", "continuous": "ppo or sac"}


def build_algorithm(config: RunConfig, spec: EnvSpec, device: torch.device) -> Algorithm:
    values = config.values
    _check_actions(config, spec)
    node = with_schedules(values["algo"], values["total_steps"], "algo")
    target = target_of(node, "algo")
    _check_schedules(target, node)
    later = ("optimizer", "policy")  # are built once for each network, and once for each agent
    keys = arguments({key: x for key, x in node.items() if key not in later}, "algo")
    if "policy" in node:
        keys["policy"] = factory(node["policy"], "algo.policy")
    setup = Setup(
        spec=spec,
        model=model_options(values),
        rng=stream(values["seed"], "learning"),
        device=device,
        keys=keys,
    )
    algorithm = _construct(_with_variants(target, setup), setup, node["_target_"])
    if scales_values(values):
        if not isinstance(algorithm.model, ActorCritic):
            raise Refusal(
                "algo.normalize_values and algo.normalize_rewards rescale a state-value critic, "
                f"and algo={config.choices['algo']} has none. Leave them out."
            )
        algorithm.model.scale_values(centre=not node.get("normalize_rewards"))
    return algorithm


def check_algorithm(config: RunConfig, algorithm: Algorithm) -> None:
    """For a new run: refuses what the algorithm would accept and then ignore."""
    node, chosen = config.values["algo"], config.user_keys
    ignored.refuse_uncalled_methods(algorithm, [getattr(algos, name) for name in algos.__all__])
    ignored.refuse_overruled_defaults(algorithm, node, chosen)
    ignored.refuse_unused_keys(algorithm, node, chosen)


def scales_values(values: Mapping[str, Any]) -> bool:
    return any(values["algo"].get(key) for key in ("normalize_values", "normalize_rewards"))


def _with_variants(target: Any, setup: Setup) -> Any:
    """One config serves a paper and its variants, and so does a user's subclass of its class."""
    has_quantiles = bool(setup.keys.get("quantiles"))
    variants = {
        algos.DiscreteSAC: (setup.spec.action.kind == "discrete", "Discrete actions"),
        algos.TQC: (has_quantiles, "algo.quantiles"),
        algos.QRDQN: (has_quantiles, "algo.quantiles"),
    }
    if not inspect.isclass(target):
        return target
    wanted = []
    for variant, (is_called_for, need) in variants.items():
        if issubclass(target, variant) and not is_called_for:
            raise Refusal(f"{variant.__name__} needs {need}.")
        if is_called_for and issubclass(target, variant.__bases__[0]):
            wanted.append(variant)
    kinds: list[Any] = [target, *wanted]
    return _joined(*kinds)


@cache
def _joined(*kinds: type) -> type:
    """A class that derives from them all, in which the first one's methods come first."""
    bases = [
        x for x in dict.fromkeys(kinds) if not any(y is not x and issubclass(y, x) for y in kinds)
    ]
    if len(bases) == 1:
        return bases[0]
    return type(bases[0].__name__, tuple(bases), {"__module__": bases[0].__module__})


def _construct(target: Any, setup: Setup, name: str) -> Algorithm:
    said = f"algo._target_={name}"
    # `Algorithm` fetches a class's declared keys from `setup`, so a constructor need not take them.
    parameters = inspect.signature(target).parameters
    takes_the_rest = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    is_fetched = not takes_the_rest and inspect.isclass(target)
    optional = _COMMON_KEYS | (attribute_keys(target) if is_fetched else frozenset())
    keys = {key: x for key, x in setup.keys.items() if key in parameters or key not in optional}
    if inspect.isabstract(target):
        raise Refusal(f"{said} must define {' and '.join(sorted(target.__abstractmethods__))}.")
    algorithm = instantiate({"_target_": target}, "algo", setup, **keys)
    if not isinstance(algorithm, Algorithm):
        raise Refusal(f"{said} must subclass rlrun.Algorithm, or one of rlrun.algos.")
    if missing := [part for part in ("rng", "model", "policy") if not hasattr(algorithm, part)]:
        raise Refusal(
            f"{said} has no {missing[0]}. Its __init__ must call super().__init__(setup, **rest), "
            "and it must then have a model and a policy."
        )
    return algorithm


def _check_schedules(target: Any, node: Mapping[str, Any]) -> None:
    owners = target.__mro__ if inspect.isclass(target) else (Algorithm,)
    keys = declared(owners[0])
    built_in = {key for x in owners if is_rlruns(x) for key in declared(x)}
    for name, schedule in node.items():
        if not (isinstance(schedule, Schedule) and name in keys):
            continue
        if name in built_in and not keys[name].scheduled:
            offered = ", ".join(f"algo.{key}" for key in keys if keys[key].scheduled)
            raise Refusal(f"algo.{name} takes no schedule. These do: {offered}, and your own keys.")
        if not isinstance(schedule.shape, str):
            _check_bounds(name, schedule, TypeAdapter(keys[name].kind))


def _check_bounds(name: str, schedule: Schedule, kind: TypeAdapter[Any]) -> None:
    for percent in range(101):
        try:
            kind.validate_python(value := schedule(schedule.steps * percent / 100))
        except ValidationError as error:
            raise Refusal(
                f"algo.{name}_schedule reaches {value:g} at progress {percent / 100:g}, and "
                f"algo.{name} {error.errors()[0]['msg'].removeprefix('Input ')}."
            ) from None


def _check_actions(config: RunConfig, spec: EnvSpec) -> None:
    needs, action = config.values["algo"]["needs"], spec.action
    algo, env = f"algo={config.choices['algo']}", f"env={config.choices['env']}"
    if action.kind not in needs["actions"]:
        raise Refusal(
            f"{algo} needs {' or '.join(_KINDS[kind] for kind in needs['actions'])}, and {env} has "
            f"{_KINDS[action.kind]}. Use algo={_ALSO_SERVED_BY.get(action.kind, 'ppo')}."
        )
    if needs["bounded"] and not action.bounded:
        raise Refusal(
            f"{algo} squashes actions into their bounds, and those of {env} are unbounded. Give "
            "its action space finite bounds, as in Box(-1, 1, shape), or use algo=ppo."
        )

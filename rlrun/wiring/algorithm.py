"""The algorithm, its model and its optimiser, from a config."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from rlrun.algos.algorithm import Algorithm, Setup
from rlrun.algos.optimizer import Optimizer
from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal
from rlrun.core.schedule import Schedule
from rlrun.core.seeding import stream
from rlrun.core.spec import EnvSpec
from rlrun.models.actor_critic import ActorCritic
from rlrun.wiring.instantiate import factory, instantiate, target_of
from rlrun.wiring.model import model_options

# The `algo` keys that other parts of a run serve. An algorithm gets those that it asks for.
_SERVED_ELSEWHERE = {
    *("needs", "rollout_steps", "gamma", "batch_size", "updates", "warmup_steps"),
    *("lr", "critic_lr", "optimizer", "optimizer_eps", "max_grad_norm", "grad_clip"),
    *("normalize_rewards", "normalize_values"),
}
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
    node = _with_schedules(values)
    setup = Setup(
        spec=spec,
        model=model_options(values),
        lr=node["lr"],
        rng=stream(values["seed"], "learning"),
        device=device,
    )
    asked = inspect.signature(target_of(node, "algo")).parameters
    own = {key: x for key, x in node.items() if key in asked or key not in _SERVED_ELSEWHERE}
    if "policy" in own:
        own["policy"] = factory(own["policy"], "algo.policy")
    algorithm: Algorithm = instantiate(own, "algo", setup)
    if scales_values(values):
        assert isinstance(algorithm.model, ActorCritic)
        algorithm.model.scale_values(centre=not node["normalize_rewards"])
    return algorithm


def scales_values(values: Mapping[str, Any]) -> bool:
    return any(values["algo"].get(key) for key in ("normalize_values", "normalize_rewards"))


def build_optimizer(values: Mapping[str, Any], algorithm: Algorithm, *, flat: bool) -> Optimizer:
    node, model = _with_schedules(values), algorithm.model
    optimizer = Optimizer(
        rule=node["optimizer"],
        eps=node["optimizer_eps"],
        max_grad_norm=node["max_grad_norm"],
        per_network=node["grad_clip"] == "network",
        flat=flat,
    )
    lr, critic_lr = node["lr"], node["critic_lr"]
    for role, networks in model.roles.items():
        rate = lr.scaled_to(critic_lr) if role == "critic" and critic_lr is not None else lr
        for index, network in enumerate(networks):
            agent = f"/{model.spec.agents[index]}" if len(networks) > 1 else ""
            # A shared trunk and its two heads are one network.
            optimizer.add(role + agent, network, rate, model.trunk_of.get(role, role) + agent)
    for name, extra in model.extras.items():
        optimizer.add(name, extra, lr)
    return optimizer


def _with_schedules(values: Mapping[str, Any]) -> dict[str, Any]:
    """`x`, `x_end` and perhaps `x_fraction` become one Schedule."""
    node = dict(values["algo"])
    for name in [name for name in node if f"{name}_end" in node]:
        steps = values["total_steps"] * node.pop(f"{name}_fraction", 1.0)
        node[name] = Schedule(node[name], node.pop(f"{name}_end"), steps)
    return node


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

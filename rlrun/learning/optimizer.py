"""Differentiates a loss, and clips and steps each network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.core.errors import RunError
from rlrun.core.records import State
from rlrun.core.torch_private import joined
from rlrun.learning.flat_optimizers import FlatGradient, FlatOptimizer

Gradients = dict[str, FlatGradient]  # by network
Rates = Mapping[str, Sequence[Any]]  # by network: the scalars of its next step
MakeOptimizer = Callable[[list[nn.Parameter], bool], FlatOptimizer]  # told whether weights decay


@dataclass
class Network:
    module: nn.Module
    optimizer: FlatOptimizer
    lr: Callable[[int], float]  # of the env steps
    clip_with: str  # networks with the same name here are clipped by their joint norm


class Optimizer:
    def __init__(self, make: MakeOptimizer, *, max_grad_norm: float | None, per_network: bool):
        self.make, self.max_grad_norm, self.per_network = make, max_grad_norm, per_network
        self.networks: dict[str, Network] = {}
        self.parameters: list[nn.Parameter] = []
        self.is_trained: tuple[bool, ...] = ()  # for each parameter
        self.left_out: list[tuple[str, Tensor]] = []  # that nothing trains, with their holders

    def add(
        self,
        name: str,
        module: nn.Module,
        lr: Callable[[int], float],
        clip_with: str | None = None,
        *,
        decays: bool = False,
    ) -> None:
        """A parameter that several networks share steps with the first."""
        taken = set(self.parameters)
        if parameters := [parameter for parameter in module.parameters() if parameter not in taken]:
            clip_with = (clip_with or name) if self.per_network else "all"
            self.networks[name] = Network(module, self.make(parameters, decays), lr, clip_with)
            self.parameters += parameters
            taken = set(parameters)
            self.left_out = [pair for pair in self.left_out if pair[1] not in taken]
            self.follow_freezing()

    def follow_freezing(self) -> None:
        """Takes up any change to a parameter's `requires_grad`."""
        is_trained = tuple([parameter.requires_grad for parameter in self.parameters])
        if is_trained != self.is_trained:
            self.is_trained = is_trained
            for flat in (network.optimizer for network in self.networks.values()):
                flat.train_only([parameter.requires_grad for parameter in flat.parameters])

    def differentiate(self, loss: Tensor) -> Gradients:
        """A network that the loss does not reach is left out, and so does not step."""
        trained = [x for network in self.networks.values() for x in network.optimizer.trained]
        left_out = [pair for pair in self.left_out if pair[1].requires_grad]
        wanted = [*trained, *(parameter for _, parameter in left_out)]
        if not (wanted and loss.requires_grad):
            return {}
        found: tuple[Tensor | None, ...] = torch.autograd.grad(loss, wanted, allow_unused=True)
        for (holder, _), gradient in zip(left_out, found[len(trained) :], strict=True):
            if gradient is not None:
                raise RunError(
                    f"The loss depends on {holder}, which no optimiser has. To train it, call "
                    "run.add_network(name, module, lr=...) in a callback's on_run_start, or put it "
                    "in self.model.extras in an algorithm's __init__. If it is to stay as it is, "
                    "freeze it with requires_grad_(False)."
                )
        gradients, start = {}, 0
        for name, network in self.networks.items():
            own = found[start : start + len(network.optimizer.trained)]
            start += len(own)
            reached = tuple([part is not None for part in own])
            if any(reached):
                pairs = zip(own, network.optimizer.trained, strict=True)
                parts = [torch.zeros_like(x) if part is None else part for part, x in pairs]
                gradients[name] = FlatGradient(joined(parts), reached)
        return gradients

    def rates(self, env_steps: int) -> Rates:
        return {name: x.optimizer.rates(x.lr(env_steps)) for name, x in self.networks.items()}

    def step(self, gradients: Gradients, rates: Rates) -> dict[str, Tensor]:
        """Returns the gradient norms before clipping. `finish` must follow."""
        norms: dict[str, Tensor] = {}
        for name, gradient in gradients.items():
            group, norm = self.networks[name].clip_with, torch.linalg.vector_norm(gradient.vector)
            norms[group] = norm.hypot(norms[group]) if group in norms else norm
        for name, gradient in gradients.items():
            network = self.networks[name]
            clipped = self._clipped(gradient.vector, norms[network.clip_with])
            network.optimizer.step(FlatGradient(clipped, gradient.reached), rates[name])
        return norms

    def finish(self, reached: Mapping[str, Sequence[bool]]) -> None:
        """`reached` has each network that stepped."""
        for name, own in reached.items():
            self.networks[name].optimizer.finish(own)

    def state_dict(self) -> State:
        return {name: network.optimizer.state_dict() for name, network in self.networks.items()}

    def load_state_dict(self, state: State) -> None:
        for name in self.networks.keys() & state.keys():
            self.networks[name].optimizer.load_state_dict(state[name])
        self.is_trained = ()
        self.follow_freezing()

    def _clipped(self, gradient: Tensor, norm: Tensor) -> Tensor:
        if self.max_grad_norm is None:
            return gradient
        return gradient / (norm / self.max_grad_norm).clamp(min=1.0)


def unoptimized(owner: object, known: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
    """The parameters in `owner`'s attributes that are neither `known` nor in a torch optimiser
    there, each with the name of its attribute."""
    held = [
        (f"{type(owner).__name__}.{name}", part)
        for name, value in vars(owner).items()
        for part in _parts(value)
    ]
    taken = set(known)
    for _, part in held:
        if isinstance(part, torch.optim.Optimizer):
            taken |= {parameter for group in part.param_groups for parameter in group["params"]}
    return [
        (holder, parameter)
        for holder, part in held
        for parameter in (part.parameters() if isinstance(part, nn.Module) else [part])
        if isinstance(parameter, nn.Parameter) and parameter not in taken
    ]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else [value]

"""Clips and steps each network.

`torch.optim` spends longer on bookkeeping than a small network spends learning, and cannot join a
compiled graph together with the gradient. The rules here are held equal to torch's by a test.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.core.records import State
from rlrun.core.schedule import Schedule

Gradients = dict[str, list[Tensor]]  # by network, in the order of its `weights`
_ADAM_BETAS, _RMSPROP_DECAY = (0.9, 0.999), 0.99


@dataclass
class _Network:
    parameters: list[nn.Parameter]
    weights: list[Tensor]  # the parameters' storage: one flat vector, or a tensor for each
    means: list[Tensor]
    squares: list[Tensor]
    lr: Schedule
    clip_with: str  # networks with the same name here are clipped by their joint norm
    steps: int = 0


class Optimizer:
    def __init__(
        self, *, rule: str, eps: float, max_grad_norm: float | None, per_network: bool, flat: bool
    ) -> None:
        """With `flat`, each network's parameters become views of one vector, stepped at once."""
        self.rule, self.eps, self.max_grad_norm = rule, eps, max_grad_norm
        self.per_network, self.flat = per_network, flat
        self.networks: dict[str, _Network] = {}
        self.parameters: list[nn.Parameter] = []

    def add(self, name: str, module: nn.Module, lr: Schedule, clip_with: str | None = None) -> None:
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not parameters:
            return
        weights: list[Tensor] = list(parameters)
        if self.flat:
            weights = [_joined(weights).detach()]
            nn.utils.vector_to_parameters(weights[0], parameters)
        means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        clip_with = (clip_with or name) if self.per_network else "all"
        self.networks[name] = _Network(parameters, weights, means, squares, lr, clip_with)
        self.parameters += parameters

    def differentiate(self, loss: Tensor) -> Gradients:
        """A network that the loss does not reach is left out, and so does not step."""
        found: Sequence[Tensor | None]
        found = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        gradients, start = {}, 0
        for name, network in self.networks.items():
            own = found[start : start + len(network.parameters)]
            start += len(own)
            if any(part is not None for part in own):
                parts = [
                    torch.zeros_like(parameter) if part is None else part
                    for part, parameter in zip(own, network.parameters, strict=True)
                ]
                gradients[name] = [_joined(parts)] if self.flat else parts
        return gradients

    def rates(self, env_steps: int) -> dict[str, float]:
        """The scalars of each network's next step, with Adam's bias corrections folded in."""
        rates = {}
        for name, network in self.networks.items():
            size, eps = network.lr(env_steps), self.eps
            if self.rule == "adam":
                first, second = (1 - beta ** (network.steps + 1) for beta in _ADAM_BETAS)
                size, eps = size * math.sqrt(second) / first, eps * math.sqrt(second)
            rates[f"{name}.size"], rates[f"{name}.eps"] = size, eps
        return rates

    def step(self, gradients: Gradients, rates: Mapping[str, Any]) -> dict[str, Tensor]:
        """Returns the gradient norms before clipping. `count` must follow."""
        joint: dict[str, list[Tensor]] = {}
        for name, parts in gradients.items():
            own = joint.setdefault(self.networks[name].clip_with, [])
            own += [torch.linalg.vector_norm(part) for part in parts]
        norms = {
            name: parts[0] if len(parts) == 1 else torch.linalg.vector_norm(torch.stack(parts))
            for name, parts in joint.items()
        }
        for name, parts in gradients.items():
            network = self.networks[name]
            parts = self._clipped(parts, norms[network.clip_with])
            for tensors in zip(network.weights, parts, network.means, network.squares, strict=True):
                self._move(*tensors, rates[f"{name}.size"], rates[f"{name}.eps"])
        return norms

    def count(self, stepped: Sequence[str]) -> None:
        for name in stepped:
            self.networks[name].steps += 1

    def from_flat(self, name: str, vector: Tensor) -> list[Tensor]:
        weights = self.networks[name].weights
        parts = vector.to(weights[0].device).split([weight.numel() for weight in weights])
        return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]

    def state_dict(self) -> State:
        return {
            name: {"steps": n.steps, "means": _joined(n.means), "squares": _joined(n.squares)}
            for name, n in self.networks.items()
        }

    def load_state_dict(self, state: State) -> None:
        for name, network in self.networks.items():
            network.steps = state[name]["steps"]
            for key, tensors in (("means", network.means), ("squares", network.squares)):
                saved = self.from_flat(name, torch.tensor(state[name][key]))
                for tensor, values in zip(tensors, saved, strict=True):
                    tensor.copy_(values)

    def _clipped(self, parts: list[Tensor], norm: Tensor) -> list[Tensor]:
        if self.max_grad_norm is None:
            return parts
        excess: Any
        if self.flat:  # uncompiled and on the CPU, where reading a number costs nothing
            excess = norm.item() / self.max_grad_norm
            if excess <= 1:
                return parts
        else:
            excess = (norm / self.max_grad_norm).clamp(min=1.0)
        return [part / excess for part in parts]

    def _move(
        self, weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, size: Any, eps: Any
    ) -> None:
        first, second = _ADAM_BETAS
        if self.rule == "rmsprop":
            square.lerp_(gradient * gradient, 1 - _RMSPROP_DECAY)
            weight.sub_(size * gradient.div(square.sqrt().add_(eps)))
        elif torch.compiler.is_compiling():  # spelled out, so that it fuses with the clipping
            square.lerp_(gradient * gradient, 1 - second)
            weight.sub_(size * mean.lerp_(gradient, 1 - first) / (square.sqrt() + eps))
        else:
            tensors = [weight], [gradient.contiguous()], [mean], [square]
            torch._fused_adam_(
                *tensors,
                [],
                [_no_bias_correction(weight.device)],
                lr=size,
                beta1=first,
                beta2=second,
                weight_decay=0.0,
                eps=eps,
                amsgrad=False,
                maximize=False,
            )


@cache
def _no_bias_correction(device: torch.device) -> Tensor:
    """A step count so high that the fused kernel corrects nothing: `rates` has done that."""
    return torch.tensor(1e6, device=device)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    joined: Tensor = torch._utils._flatten_dense_tensors(tensors)  # one call, not one per tensor
    return joined

"""On a few rows torch's overhead dwarfs the arithmetic. So a chain of layers is translated, one by
one, to NumPy on views of the very weights that the learner updates. Any other module in the chain
is called as it is."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.core.batch import Array
from rlrun.models.chain import chain_of, is_known
from rlrun.models.model import Model
from rlrun.models.normalizer import Normalizer
from rlrun.models.unmodified import is_exactly

Step = Callable[[Array], Array]
# Converting a Python number takes longer than the operation.
ZERO, _HALF = np.array(0, np.float32), np.array(0.5, np.float32)


class NumPyPass:
    def __init__(
        self, model: Model, networks: list[list[nn.Module]], also_viewed: Sequence[nn.Module] = ()
    ) -> None:
        """There is one network for all the agents, or one for each."""
        self._standardize = numpy_standardizer(model.normalizer)
        self._ids = None if model.agent_ids is None else model.agent_ids.numpy()
        self.layers, self._networks = networks, list(map(_steps, networks))
        self._agents, self._size = len(model.spec.agents), model.spec.obs.vector_size
        layers = [layer for network in networks for layer in network]
        self.modules_in_torch = sum(1 for x in layers if not is_known(x) for _ in x.modules())
        viewed = [*filter(is_known, layers), *also_viewed]
        self._viewed: list[Tensor] = [weight for x in viewed for weight in x.parameters()]
        self._places = list(map(Tensor.data_ptr, self._viewed))

    def is_stale(self) -> bool:
        return self._places != list(map(Tensor.data_ptr, self._viewed))

    def input_shape(self, envs: int) -> tuple[int, int]:
        """Of a network that all agents share."""
        return envs * self._agents, self._size + (0 if self._ids is None else self._agents)

    def as_one_step(self, step: Step) -> "NumPyPass":
        """The same pass, with `step` for all the layers of its one network."""
        same = object.__new__(NumPyPass)
        vars(same).update(vars(self), _networks=[[step]])
        return same

    def run(self, local: Array) -> Array:
        x = self.inputs(local)
        envs, agents, _ = x.shape
        if len(self._networks) > 1:
            return np.stack([self.through(x[:, agent], agent) for agent in range(agents)], 1)
        return self.through(x.reshape(envs * agents, -1)).reshape(envs, agents, -1)

    def of_one_agent(self, x: Array) -> Array:
        """`run` with no agent axis."""
        return self.through(self._standardize(x))

    def inputs(self, local: Array) -> Array:
        x = self._standardize(local)
        return x if self._ids is None else with_agent_ids(x, self._ids)

    def through(self, x: Array, network: int = 0) -> Array:
        for step in self._networks[network]:
            x = step(x)
        return x

    def __reduce__(self) -> tuple[Any, ...]:
        """Views cannot be copied, and the copy's owner looks at its own model again."""
        return type(None), ()


def numpy_pass(model: Model, role: str) -> NumPyPass | None:
    """None where the network is no plain chain from the observation's vector."""
    owners = dict.fromkeys([model.trunk_of[role], role])
    found = list(map(chain_of, zip(*(model.roles[owner] for owner in owners), strict=True)))
    networks = [layers for layers in found if layers is not None]
    is_chain = len(networks) == len(found)
    return NumPyPass(model, networks) if is_chain and is_scaled_as_usual(model) else None


def is_scaled_as_usual(model: Model) -> bool:
    return model.normalizer is None or is_exactly(model.normalizer, Normalizer)


def numpy_standardizer(normalizer: Normalizer | None) -> Step:
    if normalizer is None:
        return lambda x: x.astype(np.float32, copy=False)
    shift, std = normalizer.shift, normalizer.std
    low, high = np.array(-normalizer.clip, np.float32), np.array(normalizer.clip, np.float32)

    def step(x: Array) -> Array:
        x = (x - shift.numpy(force=True)) / std.numpy(force=True)
        return np.minimum(np.maximum(x, low, out=x), high, out=x)

    return step


def with_agent_ids(x: Array, ids: Array) -> Array:
    return np.concatenate([x, np.broadcast_to(ids, (*x.shape[:-1], len(ids)))], -1)


def _steps(layers: list[nn.Module]) -> list[Step]:
    steps = [_STEPS[type(x)](x) if is_known(x) else _in_torch(x) for x in layers]
    works_in_place = is_known(layers[0]) and not isinstance(layers[0], nn.Linear)
    return [np.copy, *steps] if works_in_place else steps


def _in_torch(layer: nn.Module) -> Step:
    """Both ends are copied: it may write to its input, or give a view of its own weights."""

    def step(x: Array) -> Array:
        with torch.inference_mode():
            return layer(torch.from_numpy(x.copy())).numpy().copy()

    return step


def _view(weight: Tensor | None, otherwise: float) -> Array:
    return np.float32(otherwise) if weight is None else weight.detach().numpy()


def sigmoid(x: Array) -> Array:
    return _HALF + _HALF * np.tanh(_HALF * x)  # which cannot overflow


def product(weights: Tensor, biases: Tensor | None) -> Step:
    """`nn.functional.linear`"""
    weight, bias = _view(weights, 1).T, _view(biases, 0).reshape(1, -1)

    def step(x: Array) -> Array:
        x = x.dot(weight)
        x += bias
        return x

    return step


def _layer_norm(layer: nn.LayerNorm) -> Step:
    weight, bias, eps = _view(layer.weight, 1), _view(layer.bias, 0), np.float32(layer.eps)
    mean = np.full((*layer.normalized_shape, 1), 1 / layer.normalized_shape[0], np.float32)

    def step(x: Array) -> Array:
        x -= x.dot(mean)
        return x / np.sqrt((x * x).dot(mean) + eps) * weight + bias

    return step


_STEPS: dict[type, Callable[[Any], Step]] = {
    nn.Linear: lambda layer: product(layer.weight, layer.bias),
    nn.LayerNorm: _layer_norm,
    nn.Tanh: lambda _: lambda x: np.tanh(x, out=x),
    nn.ReLU: lambda _: lambda x: np.maximum(x, ZERO, out=x),
}

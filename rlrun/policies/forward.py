"""The network's pass while acting. On a few rows torch's overhead dwarfs the arithmetic, so a plain
MLP on the CPU runs in NumPy, on views of the very weights that the learner updates."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from rlrun.core.batch import Array, Obs
from rlrun.models.mlp import MLP
from rlrun.models.model import Model
from rlrun.models.normalizer import CLIP, Normalizer

_ZERO = np.zeros((), np.float32)  # converting a Python 0 takes longer than the operation
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": lambda x: np.tanh(x, out=x),
    "relu": lambda x: np.maximum(x, _ZERO, out=x),
}
Layer = tuple[Array, Array, bool]  # weight, bias, whether an activation follows


class ActingPass:
    def __init__(self, model: Model, role: str | None) -> None:
        self.model, self.role = model, role

    def __call__(self, obs: Obs, carry: Array) -> tuple[Array, Array]:
        """The head's outputs `[B, N, outputs]`, and the carry after this step."""
        if self.role is None and carry is None:
            return None, None
        if self._plain is not None:
            return self._plain(obs.local), None
        return self.in_torch(obs, carry)

    def in_torch(self, obs: Obs, carry: Array) -> tuple[Array, Array]:
        model, device = self.model, self._device
        with torch.inference_mode():
            tensors = obs.map(lambda x: torch.tensor(x[None], device=device))
            if carry is None:
                assert self.role is not None
                features = model.features(self.role, tensors, None, None)
                return model.head(self.role, features).cpu().numpy()[0], None
            before = torch.from_numpy(carry[None]).to(device)
            outputs, after = model.step(self.role, tensors, before)
            return None if outputs is None else outputs.cpu().numpy()[0], after.cpu().numpy()[0]

    # Both wait for the first call: until then the model may move, or its weights be re-homed.
    @cached_property
    def _device(self) -> torch.device:
        return self.model.device

    @cached_property
    def _plain(self) -> "PlainMLP | None":
        model, options = self.model, self.model.options
        is_plain = not (model.carry_size or model.spec.obs.images or options.trunk)
        if is_plain and self._device.type == "cpu" and options.activation in _ACTIVATIONS:
            return PlainMLP(model, self.role) if self.role is not None else None
        return None


class PlainMLP:
    def __init__(self, model: Model, role: str) -> None:
        self._activate = _ACTIVATIONS[model.options.activation]
        self._standardize = numpy_standardizer(model.normalizer)
        self._ids = None if model.agent_ids is None else model.agent_ids.numpy()
        self._networks: list[list[Layer]] = []
        for owner, network in zip(
            model.roles[model.trunk_of[role]], model.roles[role], strict=True
        ):
            shared = None if owner.trunk is None else owner.trunk.layers
            self._networks.append([*(_views(shared) if shared else []), *_views(network.head)])

    def __call__(self, local: Array) -> Array:
        x = self._standardize(local)
        if self._ids is not None:
            x = with_agent_ids(x, self._ids)
        if len(self._networks) > 1:
            return np.stack([self._run(x[:, i], net) for i, net in enumerate(self._networks)], 1)
        envs, agents, size = x.shape
        return self._run(x.reshape(-1, size), self._networks[0]).reshape(envs, agents, -1)

    def _run(self, x: Array, layers: list[Layer]) -> Array:
        for weight, bias, activated in layers:
            x = x.dot(weight)
            x += bias
            if activated:
                self._activate(x)
        return x


def numpy_standardizer(normalizer: Normalizer | None) -> Callable[[Array], Array]:
    if normalizer is None:
        return lambda x: x.astype(np.float32, copy=False)

    def standardize(x: Array) -> Array:
        x = (x - normalizer.shift.cpu().numpy()) / normalizer.std.cpu().numpy()
        return np.minimum(np.maximum(x, -CLIP, out=x), CLIP, out=x)

    return standardize


def with_agent_ids(x: Array, ids: Array) -> Array:
    return np.concatenate([x, np.broadcast_to(ids, (*x.shape[:-1], len(ids)))], -1)


def _views(mlp: MLP) -> list[Layer]:
    return [
        (weight.detach().numpy(), bias.detach().numpy(), mlp.activate_last or n < len(mlp.layers))
        for n, (weight, bias) in enumerate(mlp.layers, 1)
    ]

"""The model's pass while acting, by the shortest way that gives what calling the model would.

| The model | The pass |
|---|---|
| Its class or a hook changes the policy | The whole model, in torch |
| It acts from its head | The acting network alone, in torch |
| And that is a chain of layers on a vector, on the CPU | NumPy, for each layer that it knows |
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlrun.core.batch import Array, Batch, Obs
from rlrun.models.exactness import UNSET, Watch, has_patched_methods, is_exactly
from rlrun.models.model import Model, Output
from rlrun.policies.numpy_pass import NumPyPass, numpy_pass
from rlrun.policies.numpy_pass import numpy_standardizer as numpy_standardizer
from rlrun.policies.numpy_pass import with_agent_ids as with_agent_ids

_FEW_MODULES = 6  # calling more than this costs more than entering a compiled graph


class ActingPass:
    def __init__(self, model: Model, role: str | None) -> None:
        self.model, self.role = model, role
        self._watch = UNSET
        self._from_head = False
        self._numpy: NumPyPass | None = None
        self.compiled: Callable[..., Any] | None = None  # stands in for `head_outputs`
        self._looks = 0

    def is_from_head(self) -> bool:
        """It looks again whenever the model has changed, or its weights have moved."""
        if self._watch.changed() or (self._numpy is not None and self._numpy.is_stale()):
            self._look()
        return self._from_head

    def from_head(self, obs: Obs, carry: Array) -> tuple[Array, Array]:
        """The head's outputs `[B, N, outputs]`, and the carry after this step."""
        chain = self._numpy
        if chain is not None and (chain.modules_in_torch <= _FEW_MODULES or self.compiled is None):
            outputs = chain(obs.local)
            return outputs, None if carry is None else self.advance(obs, carry)
        with torch.inference_mode():
            outputs, after = self._in_torch(self.role, obs, carry)
            return _array(outputs), _array(after)

    def whole(self, obs: Obs, carry: Array) -> Output:
        """Its tensors lead with `[1, B, N]`."""
        return whole_output(self.model, *self._tensors(obs, carry))

    def advance(self, obs: Obs, carry: Array) -> Array:
        if carry is None:
            return None
        with torch.inference_mode():
            return _array(self._in_torch(None, obs, carry)[1])

    def _in_torch(self, role: str | None, obs: Obs, carry: Array) -> Any:
        if self.compiled is None:
            return head_outputs(self.model, role, *self._tensors(obs, carry))
        return self.compiled(self.model, role, *self._tensors(obs, carry), self._looks)

    def _tensors(self, obs: Obs, carry: Array) -> tuple[Obs, Tensor | None]:
        device = self._device
        tensors = obs.map(lambda x: torch.from_numpy(x[None].copy()).to(device))
        return tensors, None if carry is None else torch.from_numpy(carry[None]).to(device)

    def _look(self) -> None:
        model, role = self.model, self.role
        self._looks += 1
        model.rest()
        owners = [] if role is None else [role, model.trunk_of[role]]
        parts = [model.get_submodule(name) for name in owners] + [model.normalizer]
        self._watch = Watch([model, *(x for part in parts if part for x in part.modules())])
        self._device, self._from_head = model.device, acts_from_head(model)
        may_skip_torch = role is not None and self._from_head and self._device.type == "cpu"
        self._numpy = numpy_pass(model, role) if role and may_skip_torch else None


def acts_from_head(model: Model) -> bool:
    kind = next(kind for kind in type(model).__mro__ if "acts_from_head" in vars(kind))
    return model.acts_from_head and is_exactly(model, kind) and not has_patched_methods(model)


def head_outputs(
    model: Model, role: str | None, obs: Obs, carry: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """One step of `[1, B, N]`: the role's outputs, and the carry after it."""
    if carry is not None:
        return model.step(role, obs, carry)
    return None if role is None else model.head(role, model.features(role, obs, None, None)), None


def whole_output(model: Model, obs: Obs, carry: Tensor | None) -> Output:
    """Calls the model as a loss does, on a batch of one step whose outcome is not known yet."""
    no = torch.zeros(obs.local.shape[:3], dtype=torch.bool, device=obs.local.device)
    return model(Batch(obs, obs, None, None, None, no, no, no, ~no, carry))  # type: ignore[no-any-return]


def _array(tensor: Tensor | None) -> Array:
    return None if tensor is None else tensor.cpu().numpy()[0]

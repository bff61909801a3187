"""The model's pass while acting: its definition, and the one fast path that is derived from it.

The definition, `whole_output`, calls the model as a loss does. An unmodified model's policy is a
function of its acting head alone, so `FastPath` runs only the network of that head.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from rlrun.core.batch import Array, Obs
from rlrun.models.calling import Observed, Output
from rlrun.models.model import Model
from rlrun.models.unmodified import UNSET, Watch
from rlrun.policies.numpy_memory import NumPyMemory, numpy_memory
from rlrun.policies.numpy_pass import NumPyPass, Step, numpy_pass

# A chain with the user's layers as one NumPy function, for so many envs and a version of the model.
Translate = Callable[[NumPyPass, int, int], Step | None]
_FEW_MODULES = 6  # calling more than this costs more than entering a compiled graph


def whole_output(model: Model, obs: Obs, carry: Tensor | None, first: bool = False) -> Output:
    """Of one step, `[1, B, N]`."""
    valid = torch.ones(obs.lead, dtype=torch.bool, device=obs.device)
    return model(Observed(obs, carry, valid if first else ~valid, valid))  # type: ignore[no-any-return]


def head_outputs(
    model: Model, role: str | None, obs: Obs, carry: Tensor | None
) -> tuple[Tensor | None, Tensor | None]:
    """Of one step, `[1, B, N]`: the role's outputs, and the carry after it."""
    if carry is not None:
        return model.step(role, obs, carry)
    return None if role is None else model.head(role, model.features(role, obs, None, None)), None


class FastPath:
    """`head_outputs` for NumPy arrays that lead with `[B, N]`.

    On the CPU, a chain of layers is translated to NumPy, with any built-in LSTM or GRU in front of
    it. Any other network runs in torch.
    """

    def __init__(self, model: Model, role: str | None) -> None:
        self.model, self.role = model, role
        self.compiled: Callable[..., Any] | None = None  # `head_outputs` as one graph
        self.translate: Translate | None = None
        self._watch, self._version = UNSET, 0
        self._applies = False
        self._numpy: NumPyPass | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Graphs cannot be copied, so a copy of the policy acts without them."""
        return vars(self) | {"compiled": None, "translate": None}

    def applies(self) -> bool:
        """Chooses how the model acts, anew whenever it has changed or its weights have moved."""
        if self._watch.changed() or (self._numpy is not None and self._numpy.is_stale()):
            model, role = self.model, self.role
            model.modes.refresh(model)
            owners = [] if role is None else {role, model.trunk_of[role], *model.carry_columns}
            parts = [model.get_submodule(name) for name in owners] + [model.normalizer]
            modules = [model, *(x for part in parts if part for x in part.modules())]
            self._watch, self._version = Watch(modules, attributes=True), self._version + 1
            self._device, self._applies = model.device, model.is_unmodified()
            in_numpy = self._applies and self._device.type == "cpu"
            self._numpy = None
            if role and in_numpy:
                self._numpy = numpy_pass(model, role) or numpy_memory(model, role)
        return self._applies

    def chain(self, envs: int) -> NumPyPass | None:
        """If the model now acts as a chain of layers."""
        return self._chain(envs) if self.applies() else None

    def __call__(self, obs: Obs, carry: Array) -> tuple[Array, Array]:
        """The head's outputs `[B, N, outputs]`, and the carry after this step."""
        if isinstance(self._numpy, NumPyMemory):
            return self._numpy.step(obs.local, carry)
        if (chain := self._chain(len(obs.leaves[0]))) is None:
            return self._in_torch(self.role, obs, carry)
        return chain.run(obs.local), None if carry is None else self.advance(obs, carry)

    def advance(self, obs: Obs, carry: Array) -> Array:
        """The carry after this step. No override changes that, so it serves every model."""
        if carry is None:
            return None
        self.applies()
        return self._in_torch(None, obs, carry)[1]

    def tensors(self, obs: Obs, carry: Array) -> tuple[Obs, Tensor | None]:
        device = self._device
        tensors = obs.map(lambda x: torch.from_numpy(x[None].copy()).to(device))
        return tensors, None if carry is None else torch.from_numpy(carry[None]).to(device)

    def _chain(self, envs: int) -> NumPyPass | None:
        chain = self._numpy
        if chain is None or not chain.modules_in_torch:
            return chain
        if not self._is_ready():
            return None
        translate = self.translate if len(chain.layers) == 1 else None
        if translate and (function := translate(chain, envs, self._version)):
            return chain.as_one_step(function)
        return chain if self.compiled is None or chain.modules_in_torch <= _FEW_MODULES else None

    def _is_ready(self) -> bool:
        """Without attention, a model at rest needs no setting up for a pass with no gradient."""
        modes = self.model.modes
        return not (modes.has_attention or modes.is_training)

    def _in_torch(self, role: str | None, obs: Obs, carry: Array) -> tuple[Array, Array]:
        eval_mode = nullcontext() if self._is_ready() else self.model.in_mode(False)
        with torch.inference_mode(), eval_mode:
            given = self.model, role, *self.tensors(obs, carry)
            compiled = self.compiled
            outputs, after = compiled(*given, self._version) if compiled else head_outputs(*given)
            return as_array(outputs), as_array(after)


def as_array(tensor: Tensor | None) -> Array:
    """From `[1, B, N]` to `[B, N]`."""
    return None if tensor is None else tensor.cpu().numpy()[0]

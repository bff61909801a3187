"""A policy's greedy choice, with the memory that it needs. Tensors lead with `[1, B, N]`."""

from torch import Tensor

from rlrun.core.batch import Obs
from rlrun.core.errors import Refusal
from rlrun.core.imports import is_rlruns
from rlrun.models.precision import bfloat16_networks
from rlrun.models.unmodified import overrides_nothing
from rlrun.policies.policy import Policy
from rlrun.policies.softmax import ActionSoftmaxPolicy, SoftmaxPolicy

_SOFTMAXES = (SoftmaxPolicy, ActionSoftmaxPolicy)


class Greedy:
    """Takes the policy over: its model is frozen, and keeps only the memory that acts."""

    def __init__(self, policy: Policy) -> None:
        self._policy, model = policy, policy.model.requires_grad_(False).eval()
        _require_torch(policy)
        for network in bfloat16_networks(model):  # ONNX Runtime cannot convolve in it on a CPU
            network.uses_bfloat16 = False
        self.carry_size = 0 if policy.role is None else model.carry_size
        if policy.role is not None and model.is_unmodified():
            owner = model.trunk_of[policy.role]
            self.carry_size = model.roles[owner][0].carry_size
            model.carry_columns = {owner: slice(0, self.carry_size)} if self.carry_size else {}

    def __call__(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The action's row, and the carry after this step."""
        return self._policy.greedy(obs, carry)


def _require_torch(policy: Policy) -> None:
    """A class that changes how actions are chosen must say so in tensor operations too."""
    for member in getattr(policy, "members", []):
        is_softmax = any(overrides_nothing(type(member), kind) for kind in _SOFTMAXES)
        if not (is_softmax and hasattr(member, "features")):
            raise _in_numpy(type(member), "")
    for kind in type(policy).__mro__:
        if "greedy" in vars(kind) or is_rlruns(kind):
            return
        if {"act", "act_on", "choose", "scores_in"} & vars(kind).keys():
            raise _in_numpy(kind, ", or give it a `greedy` method in torch")


def _in_numpy(kind: type, remedy: str) -> Refusal:
    return Refusal(
        f"The policy {kind.__name__} chooses its actions in NumPy, which cannot be written as "
        f"ONNX. Act with it through rlrun.load(RUN){remedy}."
    )

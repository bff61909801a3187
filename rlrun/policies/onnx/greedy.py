"""A policy's greedy choice, with the memory that it needs. Tensors lead with `[1, B, N]`."""

from torch import Tensor

from rlrun.core.batch import Obs
from rlrun.core.errors import Refusal
from rlrun.policies.forward import acts_from_head
from rlrun.policies.policy import Policy


class Greedy:
    """Takes the policy over: its model is frozen, and keeps only the memory that acts."""

    def __init__(self, policy: Policy) -> None:
        self._policy, model = policy, policy.model.requires_grad_(False).eval()
        _require_torch(type(policy), "greedy", {"act", "choose", "choose_from", "read"})
        for member in getattr(policy, "members", []):
            _require_torch(type(member), "best", {"act"})
        self.carry_size = 0 if policy.role is None else model.carry_size
        if policy.role is not None and acts_from_head(model):
            owner = model.trunk_of[policy.role]
            self.carry_size = model.roles[owner][0].carry_size
            model.carry_columns = {owner: slice(0, self.carry_size)} if self.carry_size else {}

    def __call__(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The action's row, and the carry after this step."""
        return self._policy.greedy(obs, carry)


def _require_torch(kind: type, in_torch: str, in_numpy: set[str]) -> None:
    """A class that changes how actions are chosen must say so in tensor operations too."""
    for owner in kind.__mro__:
        if in_torch in vars(owner):
            return
        if in_numpy & vars(owner).keys():
            raise Refusal(
                f"The policy {owner.__name__} chooses its actions in NumPy, which cannot be "
                "written as ONNX. Act with it through rlrun.load(RUN)"
                + (", or give it a `greedy` method in torch." if in_torch == "greedy" else ".")
            )

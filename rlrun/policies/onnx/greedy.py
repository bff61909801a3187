"""A policy's greedy choice, with the memory that it needs. Tensors lead with `[1, B, N]`."""

import torch
from torch import Tensor

from rlrun.core.batch import Obs
from rlrun.core.distributions import Distribution
from rlrun.core.errors import Refusal
from rlrun.policies.forward import acts_from_head
from rlrun.policies.plain import PlainPolicy
from rlrun.policies.policy import Policy
from rlrun.policies.softmax import SoftmaxPolicy


class Greedy:
    """Takes the policy over: its model is frozen, and keeps only the memory that acts."""

    def __init__(self, policy: Policy) -> None:
        self._policy, model = policy, policy.model.requires_grad_(False).eval()
        self._is_softmax = type(policy) is PlainPolicy and "greedy" not in vars(PlainPolicy)
        for member in policy.members if self._is_softmax else []:
            if type(member) is not SoftmaxPolicy:
                raise _in_numpy(type(member))
        for kind in type(policy).__mro__ if not self._is_softmax else []:
            if "greedy" in vars(kind):
                break
            if {"act", "choose", "choose_from", "read"} & vars(kind).keys():
                raise _in_numpy(kind)
        self.carry_size = 0 if policy.role is None else model.carry_size
        if policy.role is not None and acts_from_head(model):
            owner = model.trunk_of[policy.role]
            self.carry_size = model.roles[owner][0].carry_size
            model.carry_columns = {owner: slice(0, self.carry_size)} if self.carry_size else {}

    def __call__(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The action's row, and the carry after this step."""
        if self._is_softmax:
            logits = _softmax_logits(self._policy, obs)
            return Distribution(self._policy.action_spec, logits, mask=obs.mask).mode(), None
        return self._policy.greedy(obs, carry)


def _in_numpy(kind: type) -> Refusal:
    return Refusal(
        f"The policy {kind.__name__} chooses its actions in NumPy, which cannot be written as "
        "ONNX. Act with it through rlrun.load(RUN), or give it a `greedy` method in torch."
    )


def _softmax_logits(policy: PlainPolicy, obs: Obs) -> Tensor:
    model = policy.model
    inputs = model.own_inputs(obs)[1] if policy.standardized else obs.local
    assert inputs is not None
    if model.agent_ids is not None:
        inputs = torch.cat([inputs, model.agent_ids.expand(*inputs.shape[:3], -1)], -1)
    logits = []
    for agent, rows in enumerate(inputs[0].unbind(1)):
        member = policy.members[agent if len(policy.members) > 1 else 0]
        assert isinstance(member, SoftmaxPolicy)
        theta = torch.tensor(member.theta, dtype=torch.float32)
        logits.append(member.features(rows, xp=torch).float() @ theta)
    return torch.stack(logits, 1)[None]

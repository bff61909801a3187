"""Each policy's greedy choice, in tensor operations. Tensors lead with `[1, B, N]`."""

import torch
from torch import Tensor

from rlrun.core.batch import Obs
from rlrun.core.distributions import Distribution
from rlrun.core.errors import Refusal
from rlrun.models.actor_q import ActorQ
from rlrun.policies.neural import EpsilonGreedyPolicy, NoisyPolicy, SquashedPolicy, StochasticPolicy
from rlrun.policies.plain import PlainPolicy
from rlrun.policies.policy import Policy
from rlrun.policies.softmax import SoftmaxPolicy

# Matched exactly: a subclass may choose in a way of its own, which the graph would not follow.
_KNOWN = (EpsilonGreedyPolicy, NoisyPolicy, SquashedPolicy, StochasticPolicy, SoftmaxPolicy)


class Greedy:
    """Takes the policy over: its model is frozen, and keeps only the memory that acts."""

    def __init__(self, policy: Policy) -> None:
        for chooser in policy.members if type(policy) is PlainPolicy else [policy]:
            if type(chooser) not in _KNOWN:
                raise Refusal(
                    f"The policy {type(chooser).__name__} chooses its actions in NumPy, which "
                    "cannot be written as ONNX. Act with it through rlrun.load(RUN)."
                )
        self._policy, model = policy, policy.model.requires_grad_(False).eval()
        self.carry_size = 0
        if policy.role is not None and model.carry_size:
            owner = model.trunk_of[policy.role]
            columns = model._carry_slice[owner]
            self.carry_size = columns.stop - columns.start
            model._carry_slice = {owner: slice(0, self.carry_size)}

    def __call__(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The action's row, and the carry after this step."""
        policy, model = self._policy, self._policy.model
        if isinstance(policy, PlainPolicy):
            return self._best(_softmax_logits(policy, obs), obs.mask), None
        assert policy.role is not None
        if carry is None:
            no_resets = torch.zeros(obs.local.shape[:3], dtype=torch.bool)
            features = model.features(policy.role, obs, None, no_resets)
            return self._best(model.head(policy.role, features), obs.mask), None
        outputs, carry = model.step(policy.role, obs, carry)
        assert outputs is not None
        return self._best(outputs, obs.mask), carry

    def _best(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        model, spec = self._policy.model, self._policy.action_spec
        if not isinstance(model, ActorQ):
            # A dueling head's state value comes last, and does not change the order.
            return Distribution(spec, outputs[..., : spec.encoded_size], mask=mask).mode()
        if model.stochastic:
            return model.gaussian(outputs).mode()
        return model.deterministic(outputs, mask).mode()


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

"""IMPALA (Espeholt et al. 2018): an actor-critic whose V-trace targets correct for policy lag.

Departures: Adam by default, losses averaged rather than summed, and no reward clipping by default.
"""

from typing import Annotated

import torch
from torch import Tensor

from rlrun.algos.policy_gradient import PolicyGradient, next_value
from rlrun.core.batch import Batch
from rlrun.core.keys import RESUMABLE, Positive, Weight
from rlrun.core.records import Update
from rlrun.core.returns import vtrace
from rlrun.models.actor_critic import ActorCritic


class IMPALA(PolicyGradient):
    rho_bar: Annotated[Positive, RESUMABLE]
    c_bar: Annotated[Weight, RESUMABLE]

    def targets(self, batch: Batch, value: Tensor, log_prob: Tensor) -> Update:
        return vtrace_update(self.model, batch, value, log_prob, **self.trace)

    @property
    def trace(self) -> dict[str, float]:
        return {"gamma": self.gamma, "rho_bar": self.rho_bar, "c_bar": self.c_bar}


def vtrace_update(
    model: ActorCritic, batch: Batch, value: Tensor, log_prob: Tensor, **trace: float
) -> Update:
    """`log_prob` is the learner's policy's, for the actions that an older one took."""
    with torch.no_grad():
        ratio = (log_prob - batch.log_prob).exp()
        following = next_value(model, batch, value)
        target, advantage = vtrace(
            batch.reward, value, following, batch.terminated, batch.truncated, ratio, **trace
        )
    return Update(value.detach(), target, advantage)

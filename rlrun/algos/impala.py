"""IMPALA (Espeholt et al. 2018): an actor-critic whose V-trace targets correct for policy lag.

Departures: Adam by default, losses averaged rather than summed, and rewards left unclipped.
"""

import torch
from torch import Tensor

from rlrun.algos.algorithm import Algorithm, GradientStep, Loss, Now, Setup
from rlrun.algos.policy_gradient import actor_critic_loss
from rlrun.core.batch import Batch
from rlrun.core.records import Update
from rlrun.core.returns import vtrace
from rlrun.core.schedule import Schedule
from rlrun.models.actor_critic import ActorCritic
from rlrun.policies.neural import StochasticPolicy


class IMPALA(Algorithm):
    model: ActorCritic

    def __init__(
        self,
        setup: Setup,
        *,
        gamma: float,
        rho_bar: float,
        c_bar: float,
        vf_coef: float,
        entropy_coef: Schedule,
        normalize_advantages: bool,
    ) -> None:
        super().__init__(setup, entropy_coef=entropy_coef)
        self.model = ActorCritic(setup.spec, setup.model).to(setup.device)
        self.policy = StochasticPolicy(self.model)
        self.trace = {"gamma": gamma, "rho_bar": rho_bar, "c_bar": c_bar}
        self.vf_coef, self.normalize_advantages = vf_coef, normalize_advantages

    def learn(self, batch: Batch, step: GradientStep) -> Update:
        return step(self.loss, batch)

    def loss(self, batch: Batch, now: Now) -> Loss:
        dist, value = self.model.policy_and_value(batch.obs, batch.carry, batch.first)
        log_prob = dist.log_prob(batch.action)
        return actor_critic_loss(
            self.model,
            batch,
            vtrace_update(self.model, batch, value, log_prob, **self.trace),
            log_prob=log_prob,
            dist=dist,
            value=value,
            vf_coef=self.vf_coef,
            entropy_coef=now["entropy_coef"],
            normalize_advantages=self.normalize_advantages,
        )


def vtrace_update(
    model: ActorCritic, batch: Batch, value: Tensor, log_prob: Tensor, **trace: float
) -> Update:
    """`log_prob` is the learner's policy's, for the actions that an older one took."""
    with torch.no_grad():
        ratio = (log_prob - batch.log_prob).exp()
        next_value = model.next_value(batch)
        target, advantage = vtrace(
            batch.reward, value, next_value, batch.terminated, batch.truncated, ratio, **trace
        )
    return Update(value.detach(), target, advantage)

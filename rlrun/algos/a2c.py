"""Advantage actor-critic (Mnih et al. 2016). A3C is this loss, differentiated in the workers.

Departure: `gae_lambda` below 1 replaces the paper's n-step return with GAE.
"""

import torch

from rlrun.algos.algorithm import Algorithm, GradientStep, Loss, Now, Setup
from rlrun.algos.policy_gradient import actor_critic_loss
from rlrun.core.batch import Batch
from rlrun.core.records import Update
from rlrun.core.returns import gae
from rlrun.core.schedule import Schedule
from rlrun.models.actor_critic import ActorCritic
from rlrun.policies.neural import StochasticPolicy


class A2C(Algorithm):
    model: ActorCritic

    def __init__(
        self,
        setup: Setup,
        *,
        gamma: float,
        gae_lambda: float,
        vf_coef: float,
        entropy_coef: Schedule,
        normalize_advantages: bool,
    ) -> None:
        super().__init__(setup, entropy_coef=entropy_coef)
        self.model = ActorCritic(setup.spec, setup.model).to(setup.device)
        self.policy = StochasticPolicy(self.model)
        self.gamma, self.gae_lambda = gamma, gae_lambda
        self.vf_coef, self.normalize_advantages = vf_coef, normalize_advantages

    def learn(self, batch: Batch, step: GradientStep) -> Update:
        return step(self.loss, batch)

    def loss(self, batch: Batch, now: Now) -> Loss:
        dist, value = self.model.policy_and_value(batch.obs, batch.carry, batch.first)
        with torch.no_grad():
            advantage = gae(
                batch.reward,
                value,
                self.model.next_value(batch),
                batch.terminated,
                batch.truncated,
                gamma=self.gamma,
                gae_lambda=self.gae_lambda,
            )
            update = Update(value.detach(), value + advantage, advantage)
        return actor_critic_loss(
            self.model,
            batch,
            update,
            log_prob=dist.log_prob(batch.action),
            dist=dist,
            value=value,
            vf_coef=self.vf_coef,
            entropy_coef=now["entropy_coef"],
            normalize_advantages=self.normalize_advantages,
        )

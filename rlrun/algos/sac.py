"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).

Departures: critics, actor and temperature step together from one backward pass, so the actor sees
the critics of one step earlier; log(alpha) stands for alpha in the temperature's loss; an n-step
target leaves out the entropy of the steps that it skips.
"""

import math

import torch
from torch import Tensor, nn

from rlrun.algos.algorithm import Algorithm, GradientStep, Loss, Now, Setup
from rlrun.algos.q_critics import critic_loss, still_alive
from rlrun.algos.targets import Follower
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.records import Update
from rlrun.core.returns import td_target
from rlrun.models.actor_q import ActorQ
from rlrun.policies.neural import SquashedPolicy


class SAC(Algorithm):
    model: ActorQ
    target: ActorQ

    def __init__(
        self,
        setup: Setup,
        *,
        tau: float,
        alpha: float,
        learn_alpha: bool,
        target_entropy: float | None,
        warmup_steps: int,
    ) -> None:
        super().__init__(setup)
        self.model = ActorQ(setup.spec, setup.model, stochastic=True, critics=2).to(setup.device)
        self.policy = SquashedPolicy(self.model, warmup_steps=warmup_steps)
        self.target = self.model.target_copy()
        self.follower = Follower(self.target, self.model, "critic")
        self.tau, self.alpha = tau, alpha

        self.log_alpha: Tensor | None = None
        if learn_alpha and alpha > 0:
            count = 1 if setup.model.share_agents else len(setup.spec.agents)
            self.log_alpha = nn.Parameter(torch.full([count], math.log(alpha), device=setup.device))
            self.model.extras["temperature"] = nn.ParameterList([self.log_alpha])
        used = self.model.used
        dimensions = setup.spec.action.continuous if used is None else used.sum(-1)
        self.target_entropy = -dimensions if target_entropy is None else target_entropy

    def learn(self, batch: Batch, step: GradientStep) -> Update:
        noise = self.as_tensor(self.rng.standard_normal((*batch.action.shape, 2), "float32"))
        update = step(self.loss, batch.with_extras(sac_noise=noise))
        self.follower.follow(self.tau)
        return update

    def loss(self, batch: Batch, now: Now) -> Loss:
        model, mean = self.model, RowMean(batch)
        noise, next_noise = batch.extras["sac_noise"].unbind(-1)
        alpha = self.alpha if self.log_alpha is None else self.log_alpha.detach().exp()

        with torch.no_grad():
            next_dist = model.gaussian(model.head("actor", model.next_features("actor", batch)))
            next_action, next_log_prob = next_dist.sample(next_noise)
            next_features = self.target.next_features("critic", batch)
            next_q = self.target.q(next_features, next_action, next_action, still_alive(batch))
            target = td_target(batch, next_q.amin(-1) - alpha * next_log_prob)
        features = model.features("critic", batch.obs, batch.carry, batch.first)
        loss = critic_loss(model.q(features, batch.action, batch.action, batch.valid), target, mean)

        outputs = model.head("actor", model.features("actor", batch.obs, batch.carry, batch.first))
        action, log_prob = model.gaussian(outputs).sample(noise)
        q = model.q(features, action, batch.action, batch.valid, frozen=True).amin(-1)
        loss.terms["policy"] = -mean(q)
        loss.terms["entropy"] = mean(alpha * log_prob)

        entropy = -log_prob.detach()
        loss.metrics["policy/entropy"] = mean(entropy)
        if self.log_alpha is not None:
            loss.terms["temperature"] = mean(self.log_alpha * (entropy - self.target_entropy))
            loss.metrics["policy/alpha"] = self.log_alpha.detach().exp().mean()
        return loss

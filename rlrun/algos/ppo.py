"""Proximal policy optimisation (Schulman et al. 2017).

Departures: the KL penalty has a fixed weight and may be combined with clipping; the KL is the
sample estimate `ratio - 1 - log(ratio)`; advantages are standardised per minibatch.
"""

import torch

from rlrun.algos.algorithm import Algorithm, GradientStep, Loss, Now, Setup
from rlrun.algos.minibatches import minibatches
from rlrun.algos.policy_gradient import gradient_if_weighted
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.records import Update
from rlrun.core.returns import gae
from rlrun.core.schedule import Schedule
from rlrun.models.actor_critic import ActorCritic
from rlrun.policies.neural import StochasticPolicy


class PPO(Algorithm):
    model: ActorCritic

    def __init__(
        self,
        setup: Setup,
        *,
        gamma: float,
        gae_lambda: float,
        epochs: int,
        batch_size: int,
        clip: Schedule,
        value_clip: float | None,
        kl_coef: float,
        target_kl: float | None,
        vf_coef: float,
        entropy_coef: Schedule,
        normalize_advantages: bool,
    ) -> None:
        super().__init__(setup, clip=clip, entropy_coef=entropy_coef)
        self.model = ActorCritic(setup.spec, setup.model).to(setup.device)
        self.policy = StochasticPolicy(self.model)
        self.gamma, self.gae_lambda = gamma, gae_lambda
        self.epochs, self.batch_size = epochs, batch_size
        self.value_clip, self.kl_coef, self.target_kl = value_clip, kl_coef, target_kl
        self.vf_coef, self.normalize_advantages = vf_coef, normalize_advantages

    def learn(self, batch: Batch, step: GradientStep) -> Update:
        with torch.no_grad():
            value = self.model.value(batch.obs, batch.carry, batch.first)
            advantage = gae(
                batch.reward,
                value,
                self.model.next_value(batch),
                batch.terminated,
                batch.truncated,
                gamma=self.gamma,
                gae_lambda=self.gae_lambda,
            )
        update = Update(value, value + advantage, advantage)
        batch = batch.with_extras(ppo_value=value, ppo_advantage=advantage)
        for _ in range(self.epochs):
            for minibatch in minibatches(batch, self.batch_size, self.rng):
                step(self.loss, minibatch)
                if self.target_kl is not None and step.latest["policy/kl"] > self.target_kl:
                    return update
        return update

    def loss(self, batch: Batch, now: Now) -> Loss:
        mean = RowMean(batch)
        old_value, advantage = batch.extras["ppo_value"], batch.extras["ppo_advantage"]
        update = Update(old_value, old_value + advantage, advantage)
        dist, value = self.model.policy_and_value(batch.obs, batch.carry, batch.first)

        if self.normalize_advantages:
            advantage = mean.standardize(advantage)
        else:
            advantage = self.model.in_critic_units(advantage)
        log_ratio = dist.log_prob(batch.action) - batch.log_prob
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - now["clip"], 1 + now["clip"])
        surrogate = torch.minimum(ratio * advantage, clipped * advantage)

        error = self.model.in_critic_units(value - update.target).square()
        if self.value_clip is not None:
            moved = self.model.in_critic_units(value - old_value)
            held = moved.clamp(-self.value_clip, self.value_clip)
            error = error.maximum((held - self.model.in_critic_units(update.advantage)).square())

        with gradient_if_weighted(now["entropy_coef"]):
            entropy = mean(dist.entropy())
        with gradient_if_weighted(self.kl_coef):
            kl = mean(ratio - 1 - log_ratio)
        terms = {
            "policy": -mean(surrogate),
            "value": self.vf_coef * mean(error),
            "entropy": -now["entropy_coef"] * entropy,
        }
        if self.kl_coef:
            terms["kl"] = self.kl_coef * kl
        return Loss(terms, update, {"policy/entropy": entropy, "policy/kl": kl})

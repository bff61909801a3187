"""Twin delayed DDPG (Fujimoto et al. 2018). DDPG and MADDPG are settings of it.

Departures: critics and actor step together from one backward pass, so the actor sees the critics
of one step earlier. As in MADDPG (Lowe et al. 2017), categorical actions get their gradient through
Gumbel-softmax, and under a central critic each actor replaces only its own replayed action.
"""

import torch
from torch import Tensor

from rlrun.algos.algorithm import Algorithm, GradientStep, Loss, Now, Setup
from rlrun.algos.q_critics import critic_loss, still_alive
from rlrun.algos.targets import Follower
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.distributions import encode_action
from rlrun.core.records import Update
from rlrun.core.returns import td_target
from rlrun.models.actor_q import ActorQ
from rlrun.policies.neural import NoisyPolicy


class TD3(Algorithm):
    model: ActorQ
    target: ActorQ

    def __init__(
        self,
        setup: Setup,
        *,
        tau: float,
        critics: int,
        policy_delay: int,
        noise: float,
        target_noise: float,
        target_noise_clip: float,
        logit_penalty: float,
        warmup_steps: int,
    ) -> None:
        super().__init__(setup)
        model = ActorQ(setup.spec, setup.model, stochastic=False, critics=critics)
        self.model = model.to(setup.device)
        self.policy = NoisyPolicy(self.model, noise=noise, warmup_steps=warmup_steps)
        self.target = self.model.target_copy()
        self.follower = Follower(self.target, self.model, "actor", "critic")
        self.actions = setup.spec.action
        self.tau, self.policy_delay, self.logit_penalty = tau, policy_delay, logit_penalty
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip

    def learn(self, batch: Batch, step: GradientStep) -> Update:
        lead, limit = batch.valid.shape, self.target_noise_clip
        smoothing = self.rng.normal(0, self.target_noise, (*lead, self.actions.continuous))
        batch = batch.with_extras(
            td3_smoothing=self.as_tensor(smoothing.clip(-limit, limit)),
            td3_gumbel=self.as_tensor(self.rng.gumbel(size=(*lead, sum(self.actions.choices)))),
        )
        if (self.updates + 1) % self.policy_delay:
            return step(self.critic_only_loss, batch)
        update = step(self.loss, batch)
        self.follower.follow(self.tau)
        return update

    def critic_only_loss(self, batch: Batch, now: Now) -> Loss:
        features = self.model.features("critic", batch.obs, batch.carry, batch.first)
        return self._critic_loss(batch, features, RowMean(batch))

    def loss(self, batch: Batch, now: Now) -> Loss:
        model, mean = self.model, RowMean(batch)
        features = model.features("critic", batch.obs, batch.carry, batch.first)
        loss = self._critic_loss(batch, features, mean)

        outputs = model.head("actor", model.features("actor", batch.obs, batch.carry, batch.first))
        action = model.deterministic(outputs, batch.obs.mask).relaxed(batch.extras["td3_gumbel"])
        replayed = encode_action(self.actions, batch.action)
        q = model.q(features, action, replayed, batch.valid, frozen=True)
        loss.terms["policy"] = -mean(q[..., 0])
        if self.logit_penalty:
            loss.terms["logits"] = self.logit_penalty * mean(outputs.square().mean(-1))
        return loss

    def _critic_loss(self, batch: Batch, features: Tensor, mean: RowMean) -> Loss:
        target_model = self.target
        with torch.no_grad():
            outputs = target_model.head("actor", target_model.next_features("actor", batch))
            dist = target_model.deterministic(outputs, batch.next_obs.mask)
            if self.actions.continuous:
                dist.mean = (dist.mean + batch.extras["td3_smoothing"]).clamp(-1, 1)
            action = encode_action(self.actions, dist.mode())
            next_features = target_model.next_features("critic", batch)
            next_q = target_model.q(next_features, action, action, still_alive(batch))
            target = td_target(batch, next_q.amin(-1))
        replayed = encode_action(self.actions, batch.action)
        return critic_loss(self.model.q(features, replayed, replayed, batch.valid), target, mean)

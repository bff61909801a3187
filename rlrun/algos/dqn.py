"""Deep Q-learning (Mnih et al. 2015), optionally double (van Hasselt et al. 2016) and dueling.

Departures: Adam, unclipped rewards, and a dueling head that splits only at its last layer.
"""

import torch
from torch.nn import functional as F

from rlrun.algos.algorithm import Algorithm, GradientStep, Loss, Now, Setup
from rlrun.algos.targets import Follower
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.distributions import mask_illegal
from rlrun.core.records import State, Update
from rlrun.core.returns import td_target
from rlrun.core.schedule import Schedule
from rlrun.models.q_network import QNetwork
from rlrun.policies.neural import EpsilonGreedyPolicy


class DQN(Algorithm):
    model: QNetwork
    target: QNetwork

    def __init__(
        self,
        setup: Setup,
        *,
        double: bool,
        dueling: bool,
        target_every: int,
        epsilon: Schedule,
        warmup_steps: int,
    ) -> None:
        super().__init__(setup, epsilon=epsilon)
        self.model = QNetwork(setup.spec, setup.model, dueling=dueling).to(setup.device)
        self.policy = EpsilonGreedyPolicy(self.model, epsilon=epsilon, warmup_steps=warmup_steps)
        self.target = self.model.target_copy()
        self.follower = Follower(self.target, self.model, "critic")
        self.double, self.target_every = double, target_every
        self.copied_at = 0

    def learn(self, batch: Batch, step: GradientStep) -> Update:
        if self.steps // self.target_every > self.copied_at // self.target_every:
            self.follower.follow(1.0)
            self.copied_at = self.steps
        return step(self.loss, batch)

    def loss(self, batch: Batch, now: Now) -> Loss:
        with torch.no_grad():
            next_q, legal = self.target.next_q(batch), batch.next_obs.mask
            if self.double:
                best = mask_illegal(self.model.next_q(batch), legal).argmax(-1, keepdim=True)
                next_value = next_q.gather(-1, best).squeeze(-1)
            else:
                next_value = mask_illegal(next_q, legal).amax(-1)
            target = td_target(batch, next_value)
        q = self.model.q(batch.obs, batch.carry, batch.first).gather(-1, batch.action).squeeze(-1)
        error = F.huber_loss(q, target, reduction="none")
        value = q.detach()
        return Loss({"value": RowMean(batch)(error)}, Update(value, target, target - value))

    def state_dict(self) -> State:
        return {**super().state_dict(), "copied_at": self.copied_at}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.copied_at = state["copied_at"]

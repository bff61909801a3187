"""IMPALA (Espeholt et al. 2018) with a neural value function and a policy that is no network.

The value function learns V-trace targets. Every `policy_every` updates, the rows seen since and
their V-trace advantages go to the policy's own update rule.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from rlrun.algos.algorithm import Algorithm, GradientStep, Loss, Now, Setup
from rlrun.algos.impala import vtrace_update
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.errors import Refusal
from rlrun.core.records import State, Update
from rlrun.core.schedule import Schedule
from rlrun.models.actor_critic import ActorCritic
from rlrun.policies.features import BUILT_IN, make_features
from rlrun.policies.plain import PlainPolicy, RowPolicy
from rlrun.policies.softmax import SoftmaxPolicy


class ImpalaSoftmax(Algorithm):
    model: ActorCritic
    policy: PlainPolicy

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
        features: str,
        degree: int,
        policy_every: int,
        policy_lr: float,
        policy: Callable[[int, int], RowPolicy] | None,
    ) -> None:
        super().__init__(setup, entropy_coef=entropy_coef, policy_lr=setup.lr.scaled_to(policy_lr))
        if setup.spec.obs.images:
            raise Refusal(
                "algo=impala_softmax needs vector observations, and this env gives images. "
                "Use algo=impala with model=cnn."
            )
        actions = setup.spec.action.choices[0]

        def make(size: int) -> RowPolicy:
            if policy is not None:
                return policy(size, actions)
            return SoftmaxPolicy(make_features(features, size, degree), actions, self.now)

        self.model = ActorCritic(setup.spec, setup.model, actor=False).to(setup.device)
        standardized = policy is None and features in BUILT_IN
        self.policy = PlainPolicy(self.model, make, standardized=standardized)
        self.trace = {"gamma": gamma, "rho_bar": rho_bar, "c_bar": c_bar}
        self.vf_coef, self.normalize_advantages = vf_coef, normalize_advantages
        self.policy_every = policy_every
        self.pending: list[Batch] = []  # since the last policy update, each as one long row

    def learn(self, batch: Batch, step: GradientStep) -> Update:
        rows = batch.map(lambda x: x.cpu().numpy())
        log_prob = self.as_tensor(self.policy.log_prob(rows))
        update = step(self.loss, batch.with_extras(learner_log_prob=log_prob))

        advantage = self.model.in_critic_units(update.advantage).cpu().numpy()
        rows = rows.with_extras(advantage=advantage)
        self.pending.append(rows.map(lambda x: x.reshape(1, -1, *x.shape[2:])))
        if len(self.pending) >= self.policy_every:
            rows, self.pending = Batch.concatenate(self.pending, axis=1), []
            advantage = rows.extras.pop("advantage")
            if self.normalize_advantages and rows.valid.any():
                counted = advantage[rows.valid]
                advantage = (advantage - counted.mean()) / (counted.std() + 1e-6)
            self.policy.update(rows, advantage)
        return update

    def loss(self, batch: Batch, now: Now) -> Loss:
        value = self.model.value(batch.obs, batch.carry, batch.first)
        log_prob = batch.extras["learner_log_prob"]
        update = vtrace_update(self.model, batch, value, log_prob, **self.trace)
        mean = RowMean(batch)
        error = self.model.in_critic_units(value - update.target).square()
        with torch.no_grad():
            entropy = -mean(batch.log_prob)  # a sample estimate, which any policy allows
        return Loss({"value": self.vf_coef * mean(error)}, update, {"policy/entropy": entropy})

    def tables(self) -> dict[str, dict[str, Sequence[Any]]]:
        tables, members = {}, self.policy.members
        for agent, member in zip(self.model.spec.agents, members, strict=False):
            if isinstance(member, SoftmaxPolicy):
                columns = {f"action_{i}": w for i, w in enumerate(np.transpose(member.theta))}
                name = "policy_weights" if len(members) == 1 else f"policy_weights_{agent}"
                tables[name] = {"feature": member.features.names} | {
                    key: column.tolist() for key, column in columns.items()
                }
        return tables

    def state_dict(self) -> State:
        return {**super().state_dict(), "pending": [rows.columns() for rows in self.pending]}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.pending = [Batch.from_columns(columns) for columns in state["pending"]]

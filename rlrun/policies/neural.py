"""The ways in which a network's outputs become an action."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.core.batch import Array, Obs
from rlrun.core.distributions import LOG_STD_RANGE, mask_illegal
from rlrun.core.schedule import Schedule
from rlrun.models.actor_critic import ActorCritic
from rlrun.models.actor_q import ActorQ
from rlrun.models.model import Model, Output
from rlrun.models.q_network import QNetwork
from rlrun.policies import sampling
from rlrun.policies.choices import CategoricalChoices, Choices, EpsilonGreedyChoices, Scores
from rlrun.policies.policy import Choice, Policy
from rlrun.policies.sampling import Rng
from rlrun.policies.sde import NoiseMatrices


class _Gaussian(Policy):
    """Its noise is independent from step to step, or under `model.sde` follows the features."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, "actor")
        self._matrices = NoiseMatrices(model) if model.options.sde else None
        self._noise: Array = None
        self.explores_by_features = self._matrices is not None

    def act_on(self, output: Output, obs: Obs, carry: Array, rng: Rng) -> Choice:
        if self._matrices is not None and rng is not None:
            self._noise = self._matrices(output, rng, self.steps)
        return super().act_on(output, obs, carry, rng)

    def _gaussian(self, mean: Array, log_std: Array, rng: Rng) -> tuple[Array, Array]:
        return sampling.gaussian(mean, log_std, rng, self._noise)


class StochasticPolicy(_Gaussian):
    """Acts by sampling from the distribution of an `ActorCritic`."""

    model: ActorCritic

    def scores_in(self, output: Output) -> Tensor:
        dist: Any = output.dist
        gaussian = [dist.mean, dist.log_std.expand_as(dist.mean)] if dist.spec.continuous else []
        return torch.cat([*dist.log_probs, *gaussian], -1)

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        spec, continuous = self.action_spec, None
        if spec.continuous:
            end = spec.encoded_size
            has_own = outputs.shape[-1] > end
            log_std = outputs[..., end:] if has_own else self.model.log_std().numpy(force=True)
            continuous = self._gaussian(outputs[..., end - spec.continuous : end], log_std, rng)
        return sampling.compose(spec, outputs, obs.mask, rng, continuous)

    def _choices(self, logits_of: Scores, rows: int, envs: int, rng: Rng) -> Choices | None:
        spec = self.action_spec
        is_one_choice = len(spec.choices) == 1 and not spec.continuous
        if rng is None or not (is_one_choice and self._keeps(StochasticPolicy.choose)):
            return None
        return CategoricalChoices(logits_of, rng.gumbel(size=(rows, envs, spec.choices[0])))


class EpsilonGreedyPolicy(Policy):
    def __init__(self, model: QNetwork, *, epsilon: Schedule, warmup_steps: int) -> None:
        super().__init__(model, "critic")
        self.epsilon, self.warmup_steps = epsilon, warmup_steps

    def scores_in(self, output: Output) -> Tensor:
        assert output.q is not None
        return output.q

    def best_in(self, output: Output, obs: Obs) -> Tensor:
        if hasattr(output.dist, "draw"):
            return super().best_in(output, obs)
        return mask_illegal(self.scores_in(output), obs.mask).argmax(-1, keepdim=True)

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        action, log_prob = sampling.epsilon_greedy(outputs, obs.mask, self._epsilon_now(), rng)
        return action[..., None], log_prob

    def _choices(self, values_of: Scores, rows: int, envs: int, rng: Rng) -> Choices | None:
        if rng is None or not self._keeps(EpsilonGreedyPolicy.choose):
            return None
        options, epsilon = self.action_spec.choices[0], self._epsilon_now()
        return EpsilonGreedyChoices(values_of, (rows, envs, 1), options, epsilon, rng)

    def _epsilon_now(self) -> float:
        if self.steps < self.warmup_steps:
            return 1.0
        return float(self.notes.get("epsilon", self.epsilon(self.steps)))


class SquashedPolicy(_Gaussian):
    """SAC's: tanh of a Gaussian."""

    def __init__(self, model: ActorQ, *, warmup_steps: int) -> None:
        super().__init__(model)
        self.warmup_steps = warmup_steps

    def scores_in(self, output: Output) -> Tensor:
        dist: Any = output.dist
        return torch.cat([dist.mean, dist.log_std.expand_as(dist.mean)], -1)

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        spec = self.action_spec
        if rng is not None and self.steps < self.warmup_steps:
            return sampling.uniform(spec, outputs.shape[:2], obs.mask, rng)
        log_std = outputs[..., spec.continuous :].clip(*LOG_STD_RANGE)
        raw, log_density = self._gaussian(outputs[..., : spec.continuous], log_std, rng)
        log_slope = 2 * (math.log(2) - raw - np.logaddexp(0, -2 * raw))
        return np.tanh(raw), sampling.sum_used(spec, log_density - log_slope)


class NoisyPolicy(Policy):
    """TD3's: Gaussian noise on continuous values. Categorical parts are sampled, as in MADDPG.

    A spread that the model learns takes the place of `noise`.
    """

    model: ActorQ

    def __init__(self, model: ActorQ, *, noise: float, warmup_steps: int) -> None:
        super().__init__(model, "actor")
        self.warmup_steps = warmup_steps
        self.noise = noise

    def scores_in(self, output: Output) -> Tensor:
        dist: Any = output.dist
        unsquashed = [dist.mean.clamp(-1, 1).atanh()] if dist.spec.continuous else []
        return torch.cat([*dist.log_probs, *unsquashed], -1)

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        spec, continuous = self.action_spec, None
        if rng is not None and self.steps < self.warmup_steps:
            return sampling.uniform(spec, outputs.shape[:2], obs.mask, rng)
        if spec.continuous:
            mean = np.tanh(outputs[..., -spec.continuous :])
            log_std: Array = np.float32(math.log(max(self.notes.get("noise", self.noise), 1e-12)))
            if self.model.learned_std:
                log_std = self.model.log_std().numpy(force=True)
            values, log_density = sampling.gaussian(mean, log_std, rng)
            continuous = values.clip(-1, 1), log_density
        return sampling.compose(spec, outputs, obs.mask, rng, continuous)

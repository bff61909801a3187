"""The ways in which a network's outputs become an action."""

import math

import numpy as np

from rlrun.core.batch import Array, Obs
from rlrun.core.distributions import LOG_STD_RANGE
from rlrun.core.schedule import Schedule
from rlrun.models.actor_critic import ActorCritic
from rlrun.models.actor_q import ActorQ
from rlrun.models.q_network import QNetwork
from rlrun.policies import sampling
from rlrun.policies.policy import Policy
from rlrun.policies.sampling import Rng


class StochasticPolicy(Policy):
    """Samples the distribution that a policy-gradient loss scores."""

    model: ActorCritic

    def __init__(self, model: ActorCritic) -> None:
        super().__init__(model, "actor")

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        spec, continuous = self.action_spec, None
        if spec.continuous:
            log_std = self.model.log_std().detach().cpu().numpy()
            continuous = sampling.gaussian(outputs[..., -spec.continuous :], log_std, rng)
        return sampling.compose(spec, outputs, obs.mask, rng, continuous)


class EpsilonGreedyPolicy(Policy):
    def __init__(self, model: QNetwork, *, epsilon: Schedule, warmup_steps: int) -> None:
        super().__init__(model, "critic")
        self.epsilon, self.warmup_steps = epsilon, warmup_steps
        self._actions = model.spec.action.choices[0]

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        # A dueling head's state value comes last, and does not change the order.
        best = sampling.mask_illegal(outputs[..., : self._actions], obs.mask).argmax(-1)
        if rng is None:
            return best[..., None], np.zeros(best.shape, np.float32)
        epsilon = 1.0 if self.steps < self.warmup_steps else self.epsilon(self.steps)
        legal = self._actions if obs.mask is None else obs.mask.sum(-1)
        log_prob = np.empty(best.shape, np.float32)
        draws = rng.random(best.shape)
        if obs.mask is None and min(draws.flat) >= epsilon:  # the common case, kept cheap
            log_prob.fill(math.log(1 - epsilon + epsilon / legal))
            return best[..., None], log_prob
        scores = rng.random((*best.shape, self._actions))
        action = np.where(draws < epsilon, sampling.mask_illegal(scores, obs.mask).argmax(-1), best)
        log_prob[:] = np.log((1 - epsilon) * (action == best) + epsilon / legal)
        return action[..., None], log_prob


class SquashedPolicy(Policy):
    """SAC's: tanh of a Gaussian."""

    def __init__(self, model: ActorQ, *, warmup_steps: int) -> None:
        super().__init__(model, "actor")
        self.warmup_steps = warmup_steps

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        spec = self.action_spec
        if rng is not None and self.steps < self.warmup_steps:
            return sampling.uniform(spec, outputs.shape[:2], obs.mask, rng)
        log_std = outputs[..., spec.continuous :].clip(*LOG_STD_RANGE)
        raw, log_density = sampling.gaussian(outputs[..., : spec.continuous], log_std, rng)
        log_slope = 2 * (math.log(2) - raw - np.logaddexp(0, -2 * raw))
        return np.tanh(raw), sampling.sum_used(spec, log_density - log_slope)


class NoisyPolicy(Policy):
    """TD3's: Gaussian noise on continuous values. Categorical parts are sampled, as in MADDPG."""

    def __init__(self, model: ActorQ, *, noise: float, warmup_steps: int) -> None:
        super().__init__(model, "actor")
        self.warmup_steps = warmup_steps
        self._log_noise = np.float32(math.log(max(noise, 1e-12)))

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        spec, continuous = self.action_spec, None
        if rng is not None and self.steps < self.warmup_steps:
            return sampling.uniform(spec, outputs.shape[:2], obs.mask, rng)
        if spec.continuous:
            mean = np.tanh(outputs[..., -spec.continuous :])
            values, log_density = sampling.gaussian(mean, self._log_noise, rng)
            continuous = values.clip(-1, 1), log_density
        return sampling.compose(spec, outputs, obs.mask, rng, continuous)

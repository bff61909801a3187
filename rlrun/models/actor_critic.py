"""A state-value critic, with or without a neural policy beside it."""

import torch
from torch import Tensor

from rlrun.core.batch import Batch, Obs
from rlrun.core.distributions import Distribution
from rlrun.core.spec import EnvSpec
from rlrun.models.model import Model, Output
from rlrun.models.normalizer import Normalizer
from rlrun.models.options import HeadOptions, ModelOptions


class ActorCritic(Model):
    """Values come out in reward units, whatever scale the critic learns them in."""

    def __init__(self, spec: EnvSpec, options: ModelOptions, *, actor: bool = True) -> None:
        action = spec.action
        policy = HeadOptions(outputs=action.encoded_size, gain=0.01, log_std=action.continuous)
        value = HeadOptions(outputs=1, gain=1.0)
        super().__init__(
            spec, options, {"actor": policy, "critic": value} if actor else {"critic": value}
        )
        self.value_scale: Normalizer | None = None

    def output(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Output:
        seen = self.can_see("critic", obs)
        if "actor" not in self.roles:
            return Output(None, self.value(obs, carry, first) if seen else None)
        if not seen:
            return Output(self._policy(self.features("actor", obs, carry, first), obs), None)
        return Output(*self.policy_and_value(obs, carry, first))

    def policy_and_value(
        self, obs: Obs, carry: Tensor | None, first: Tensor
    ) -> tuple[Distribution, Tensor]:
        features = self.features("actor", obs, carry, first)
        if self.options.vf_share_layers:
            return self._policy(features, obs), self._value(features)
        return self._policy(features, obs), self.value(obs, carry, first)

    def value(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor:
        return self._value(self.features("critic", obs, carry, first))

    def next_value(self, batch: Batch) -> Tensor:
        return self._value(self.next_features("critic", batch))

    def log_std(self) -> Tensor:
        """`[agents or 1, continuous]`"""
        return torch.stack([network.log_std for network in self.roles["actor"]])

    def in_critic_units(self, difference: Tensor) -> Tensor:
        return difference if self.value_scale is None else difference / self.value_scale.std

    def scale_values(self, *, centre: bool) -> None:
        self.value_scale = Normalizer((1,), min_std=1e-2, centre=centre).to(self.device)

    @torch.no_grad()
    def rescale_values(self, samples: Tensor, valid: Tensor) -> None:
        """Moves the scale, and the last layer against it so that no value changes.

        This is PopArt (van Hasselt et al. 2016).
        """
        scale = self.value_scale
        assert scale is not None
        old_shift, old_std = scale.shift.clone(), scale.std.clone()
        scale.update(samples.reshape(-1, 1), valid.reshape(-1))
        for network in self.roles["critic"]:
            weight, bias = network.head.layers[-1]
            weight.mul_(old_std / scale.std)
            bias.mul_(old_std).add_(old_shift - scale.shift).div_(scale.std)

    def _policy(self, features: Tensor, obs: Obs) -> Distribution:
        action, outputs = self.spec.action, self.head("actor", features)
        log_std = self.log_std() if action.continuous else None
        return Distribution(action, outputs, mask=obs.mask, log_std=log_std, used=self.used)

    def _value(self, features: Tensor) -> Tensor:
        value, scale = self.head("critic", features).squeeze(-1), self.value_scale
        return value if scale is None else torch.addcmul(scale.shift, value, scale.std)

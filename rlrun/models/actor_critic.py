"""A state-value critic, with or without a neural policy beside it."""

from functools import partial

import torch
from torch import Tensor, nn

from rlrun.core.batch import Batch, Obs
from rlrun.core.distributions import Distribution
from rlrun.core.spec import EnvSpec
from rlrun.core.streams import Stream
from rlrun.models.calling import with_blank_state
from rlrun.models.model import Model, Output
from rlrun.models.network import Network
from rlrun.models.normalizer import Normalizer
from rlrun.models.options import HeadOptions, ModelOptions
from rlrun.models.successors import on_successors
from rlrun.models.unmodified import is_exactly


class ActorCritic(Model):
    """A policy and a state-value critic. Values are in reward units, however they are learned.

    Each of `critic.streams` is one more critic, in the role `stream_NAME`.
    """

    learns_in_eval_mode = True

    def __init__(self, spec: EnvSpec, options: ModelOptions, *, actor: bool = True) -> None:
        size, continuous = spec.action.encoded_size, spec.action.continuous
        policy = HeadOptions(outputs=size, gain=0.01, log_std=continuous)
        if options.state_dependent_std or options.sde:
            policy = HeadOptions(outputs=size + continuous, gain=0.01, log_std_outputs=continuous)
        streams = {name: Stream(name=name, **keys) for name, keys in options.streams.items()}
        critics = ["critic", *(stream.role for stream in streams.values())]
        heads = dict.fromkeys(critics, HeadOptions(outputs=1, gain=1.0))
        super().__init__(spec, options, {"actor": policy} | heads if actor else heads)
        self.value_streams = streams
        self.value_scale: Normalizer | None = None
        self._scales: dict[str, Normalizer] = {}  # by role

    def state_value(self, batch: Batch, *, train: bool = False) -> Tensor:
        """The value of each row's observation, `[T, B, N]`."""
        if not self.is_unmodified():
            return self(batch, train=train).value  # type: ignore[no-any-return]
        with self.in_mode(train, batch.first):
            return self.value(batch.obs, batch.carry, batch.first)

    def next_value(self, batch: Batch) -> Tensor:
        """The value of each row's next observation, `[T, B, N]`."""
        if not self.is_unmodified() and type(self).next_value is ActorCritic.next_value:
            return on_successors(self, self.state_value, batch)
        with self.in_mode(False):
            return self._as_value(self._next_head_outputs("critic", batch))

    def stream_value(self, batch: Batch, stream: str) -> Tensor:
        """`[T, B, N]`: each row's value in the named stream, in the units of its reward."""
        if not self.is_unmodified():
            return self(batch).streams[stream]  # type: ignore[no-any-return]
        role = self._role(stream)
        with self.in_mode(False):
            return self._value(self.features(role, batch.obs, batch.carry, batch.first), role)

    def next_stream_value(self, batch: Batch, stream: str) -> Tensor:
        """`stream_value` for each row's next observation."""
        if not self.is_unmodified():
            return on_successors(self, partial(self.stream_value, stream=stream), batch)
        role = self._role(stream)
        with self.in_mode(False):
            return self._value(self.next_features(role, batch), role)

    def output(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Output:
        seen = self.can_see("critic", obs)
        if self.value_streams and self.options.vf_share_layers and self.is_unmodified():
            shared = self.features("shared", obs, carry, first)  # once, for all the heads
            value = self._value(self._after_shared("critic", shared))
            output = Output(self._policy(self._after_shared("actor", shared), obs), value)
            for name, stream in self.value_streams.items():
                features = self._after_shared(stream.role, shared)
                output.streams[name] = self._value(features, stream.role)
            return output
        if "actor" not in self.roles:
            output = Output(None, self.value(obs, carry, first) if seen else None)
        elif seen:
            output = Output(*self.policy_and_value(obs, carry, first))
        else:  # a subclass may have changed the policy in there, so the critic gets a blank state
            blank = with_blank_state(self.spec, obs, first.shape[:2])
            output = Output(self.policy_and_value(blank, carry, first)[0], None)
        if self.value_streams:
            output.streams = self._stream_values(obs, carry, first)
        return output

    def policy_and_value(
        self, obs: Obs, carry: Tensor | None, first: Tensor
    ) -> tuple[Distribution, Tensor]:
        """The action distribution and the value, `[T, B, N]`. A subclass may override it."""
        if not self.options.vf_share_layers:
            outputs = self._head_outputs("actor", obs, carry, first)
            return self.distribution(outputs, obs), self.value(obs, carry, first)
        if self.roles["actor"][0].hidden is None and self.roles["critic"][0].hidden is None:
            features = self.features("actor", obs, carry, first)
            return self._policy(features, obs), self._value(features)
        shared = self.features("shared", obs, carry, first)
        features, for_value = (self._after_shared(role, shared) for role in ("actor", "critic"))
        return self._policy(features, obs), self._value(for_value)

    def distribution(self, outputs: Tensor, obs: Obs) -> Distribution:
        action, log_std = self.spec.action, None
        if outputs.shape[-1] > action.encoded_size:
            outputs, log_std = outputs.split([action.encoded_size, action.continuous], -1)
        elif action.continuous:
            log_std = self.log_std()
        return Distribution(action, outputs, mask=obs.mask, log_std=log_std, used=self.used)

    def value(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor:
        """The value alone, `[T, B, N]`. A subclass may override it."""
        return self._as_value(self._head_outputs("critic", obs, carry, first))

    def log_std(self) -> Tensor:
        """`[agents or 1, continuous]`"""
        each: list[Tensor] = [network.log_std for network in self.roles["actor"]]
        return torch.stack(each) if len(each) > 1 else each[0][None]

    def in_critic_units(self, difference: Tensor, stream: str | None = None) -> Tensor:
        """A difference of values, in the units in which the critic or that stream's learns."""
        scale = self._scales.get(self._role(stream))
        return difference if scale is None else difference / scale.std

    def scale_values(self, *, centre: bool) -> None:
        """For a new model. Rescaling keeps the last layer's size in reward units, so that starts
        small: random weights that dwarf the targets' spread would make the values swing."""
        for role in map(self._role, [None, *self.value_streams]):
            self._scales[role] = Normalizer((1,), min_std=1e-2, centre=centre).to(self.device)
            setattr(
                self, "value_scale" if role == "critic" else f"scale_{role}", self._scales[role]
            )
            for network in self.roles[role]:
                if not is_exactly(network.head, nn.Linear):  # rescaling needs a linear layer
                    last = nn.Linear(1, 1, device=self.device)
                    last.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
                    network.head = nn.Sequential(network.head, last).eval()
                for parameter in _last_layer(network).parameters():
                    parameter.detach().mul_(0.01)

    @torch.no_grad()
    def rescale_values(self, samples: Tensor, valid: Tensor, stream: str | None = None) -> None:
        """Moves the scale, and the last layer against it so that no value changes.

        This is PopArt (van Hasselt et al. 2016).
        """
        scale = self._scales[role := self._role(stream)]
        old_shift, old_std = scale.shift.clone(), scale.std.clone()
        scale.update(samples.reshape(-1, 1), valid.reshape(-1))
        for network in self.roles[role]:
            weight, bias = _last_layer(network).parameters()
            weight.mul_(old_std / scale.std)
            bias.mul_(old_std).add_(old_shift - scale.shift).div_(scale.std)

    def _role(self, stream: str | None) -> str:
        return "critic" if stream is None else self.value_streams[stream].role

    def _policy(self, features: Tensor, obs: Obs) -> Distribution:
        return self.distribution(self.head("actor", features), obs)

    def _value(self, features: Tensor, role: str = "critic") -> Tensor:
        return self._as_value(self.head(role, features), role)

    def _as_value(self, outputs: Tensor, role: str = "critic") -> Tensor:
        value, scale = outputs.squeeze(-1), self._scales.get(role)
        return value if scale is None else torch.addcmul(scale.shift, value, scale.std)

    def _stream_values(self, obs: Obs, carry: Tensor | None, first: Tensor) -> dict[str, Tensor]:
        return {
            name: self._value(self.features(stream.role, obs, carry, first), stream.role)
            for name, stream in self.value_streams.items()
            if self.can_see(stream.role, obs)
        }


def _last_layer(network: Network) -> nn.Module:
    return network.head[-1] if isinstance(network.head, nn.Sequential) else network.head

"""What every model has: normalisers, and networks in the roles `actor`, `critic` and `shared`."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.core.batch import Array, Batch, Obs
from rlrun.core.distributions import Distribution, SquashedGaussian
from rlrun.core.spec import EnvSpec
from rlrun.models.network import Inputs, Network, Trunk
from rlrun.models.normalizer import Normalizer
from rlrun.models.options import HeadOptions, ModelOptions
from rlrun.models.reentry import forbid_reentry


@dataclass
class Output:
    """What calling a model gives. Tensors lead with `[T, B, N]`."""

    dist: Distribution | SquashedGaussian | None  # None where the policy is no network
    value: Tensor | None  # in reward units; None for a central critic that was given no state
    q: Tensor | None = None  # DQN: the value of every action


class Model(nn.Module):
    """Each role holds one network for all agents, or one for each."""

    agent_ids: Tensor | None
    used: Tensor | None

    def __init__(self, spec: EnvSpec, options: ModelOptions, heads: dict[str, HeadOptions]) -> None:
        super().__init__()
        self.spec, self.options = spec, options
        agents, used = len(spec.agents), spec.action.used
        with_ids = agents > 1 and options.share_agents
        self.register_buffer("agent_ids", torch.eye(agents) if with_ids else None, persistent=False)
        self.register_buffer("used", torch.tensor(used).float() if used else None, persistent=False)
        self.normalizer = self.state_normalizer = None
        if options.normalize and spec.obs.vector_size:
            self.normalizer = Normalizer((agents, spec.obs.vector_size))
        if options.normalize and options.central:
            self.state_normalizer = Normalizer((spec.state_size,))

        self.trunk_of = {role: "shared" if options.vf_share_layers else role for role in heads}
        self.roles: dict[str, list[Network]] = {}
        self.carry_size = 0
        self._carry_slice: dict[str, slice] = {}
        for role, head in heads.items():
            owner = self.trunk_of[role]
            if owner not in self.roles:
                self._add_trunks(owner, head.gain)
            if role not in self.roles:
                self._add_role(role, [Network(None) for _ in self.roles[owner]])
            for network in self.roles[role]:
                network.add_head(self._trunk(owner).size, head, options)
        self.extras = nn.ModuleDict()  # trained and saved with the model, but no part of it
        forbid_reentry(self)

    def forward(self, observations: Batch | Obs | Array) -> Output:
        """Runs on a batch from its stored memory, or on other observations from a blank one.

        An array is laid out like `batch.obs.local`, and leads with `[rows]`, `[T, rows]` or
        `[T, B, N]`. Missing axes are added, so the output always leads with `[T, B, N]`.
        """
        if isinstance(observations, Batch):
            batch = observations.map(self._as_tensor)
            return self.output(batch.obs, batch.carry, batch.first)
        if not isinstance(observations, Obs):
            observations = Obs(self._with_all_axes(self._as_tensor(observations)))
        obs = observations.map(self._as_tensor)
        first = torch.zeros(obs.local.shape[:3], dtype=torch.bool, device=obs.local.device)
        return self.output(obs, first.new_zeros(*first.shape, self.carry_size).float(), first)

    def output(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Output:
        raise NotImplementedError

    def features(self, role: str, obs: Obs, carry: Tensor | None, first: Tensor | None) -> Tensor:
        """What the role's head takes."""
        owner = self.trunk_of[role]
        inputs = self._inputs(owner, obs)
        return self._each(owner, _run_trunk, *inputs, self._carry_of(owner, carry), first)

    def next_features(self, role: str, batch: Batch) -> Tensor:
        """The same for each row's true successor, with the memory that the row leaves behind."""
        owner = self.trunk_of[role]
        successors = self._inputs(owner, batch.next_obs)
        if not self.carry_size:
            return self._each(owner, _run_trunk, *successors)
        first = batch.first.clone()
        first[1:] |= (batch.terminated | batch.truncated)[:-1]  # a dead agent's row follows no one
        inputs, carry = self._inputs(owner, batch.obs), self._carry_of(owner, batch.carry)
        return self._each(owner, _run_trunk, *inputs, carry, first, *successors)

    def head(self, role: str, x: Tensor, *, frozen: bool = False) -> Tensor:
        return self._each(role, lambda network, x: network.head.forward(x, frozen), x)

    def step(self, role: str | None, obs: Obs, carry: Tensor) -> tuple[Tensor | None, Tensor]:
        """One step of acting with memory: the role's outputs, and every memory advanced."""
        outputs, carries = None, []
        for owner, columns in self._carry_slice.items():
            memory, size = carry[..., columns], self._trunk(owner).size
            if self.can_see(owner, obs):
                both = self._each(owner, _step_trunk, *self._inputs(owner, obs), memory)
                memory = both[..., size:]
                if role is not None and self.trunk_of[role] == owner:
                    outputs = self.head(role, both[..., :size])
            carries.append(memory)
        return outputs, torch.cat(carries, -1)

    def own_inputs(self, obs: Obs) -> Inputs:
        """An agent's own observation as networks take it: flat pixels, and a normalised vector."""
        if not self.spec.obs.images:
            return None, _standardized(obs.local, self.normalizer)
        vector = None if obs.vector is None else _standardized(obs.vector, self.normalizer)
        return obs.local.flatten(3), vector

    def can_see(self, role: str, obs: Obs) -> bool:
        """False for a central critic without the state, as in a loaded agent."""
        return obs.state is not None or not self._is_central(role)

    def observe(self, batch: Batch) -> None:
        """Adds a rollout's observations to the running statistics."""
        obs, valid = batch.obs.map(lambda x: x.flatten(0, 1)), batch.valid.flatten(0, 1)
        if self.normalizer is not None:
            self.normalizer.update(obs.vector if self.spec.obs.images else obs.local, valid)
        if self.state_normalizer is not None:
            self.state_normalizer.update(obs.state, valid.any(-1))

    def learning(self) -> AbstractContextManager[None]:
        return nullcontext()

    @property
    def keeps_statistics(self) -> bool:
        return self.options.normalize

    def parameters_by_role(self) -> dict[str, list[nn.Parameter]]:
        return {role: list(self.get_submodule(role).parameters()) for role in self.roles}

    def target_copy(self) -> Self:
        """A copy without gradients that keeps following this model's statistics."""
        kept = (self.normalizer, self.state_normalizer)
        memo: dict[int, Any] = {id(part): part for part in kept}
        return copy.deepcopy(self, memo).requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _add_trunks(self, owner: str, gain: float | None) -> None:
        spec, options = self.spec, self.options
        vector_size = spec.obs.vector_size + (0 if self.agent_ids is None else len(spec.agents))
        vector_size += spec.state_size if self._is_central(owner) else 0
        trunks = [
            Trunk(spec.obs.images, vector_size, options, shared=owner == "shared", gain=gain)
            for _ in range(1 if options.share_agents else len(spec.agents))
        ]
        self._add_role(owner, [Network(trunk) for trunk in trunks])
        self._carry_slice[owner] = slice(self.carry_size, self.carry_size + trunks[0].carry_size)
        self.carry_size += trunks[0].carry_size

    def _add_role(self, role: str, networks: list[Network]) -> None:
        self.roles[role] = networks
        self.add_module(role, nn.ModuleList(networks))

    def _trunk(self, owner: str) -> Trunk:
        trunk = self.roles[owner][0].trunk
        assert trunk is not None
        return trunk

    def _is_central(self, role: str) -> bool:
        return role == "critic" and self.options.central

    def _carry_of(self, owner: str, carry: Tensor | None) -> Tensor | None:
        return None if carry is None else carry[:1, ..., self._carry_slice[owner]]

    def _inputs(self, owner: str, obs: Obs) -> Inputs:
        pixels, vector = self.own_inputs(obs)
        if self.agent_ids is None and not self._is_central(owner):
            return pixels, vector
        lead, parts = obs.local.shape[:3], [] if vector is None else [vector]
        if self.agent_ids is not None:
            parts.append(self.agent_ids.expand(*lead, -1))
        if self._is_central(owner):
            state = _standardized(obs.state, self.state_normalizer)
            parts.append(state.unsqueeze(2).expand(*lead, -1))
        return pixels, torch.cat(parts, -1)

    def _each(self, role: str, call: Callable[..., Tensor], *arrays: Tensor | None) -> Tensor:
        """Calls each agent's network on that agent's rows."""
        networks = self.roles[role]
        if len(networks) == 1:
            return call(networks[0], *arrays)
        results = [
            call(network, *(x if x is None else x[:, :, agent : agent + 1] for x in arrays))
            for agent, network in enumerate(networks)
        ]
        return torch.cat(results, 2)

    def _as_tensor(self, array: Array) -> Tensor:
        tensor = array if isinstance(array, Tensor) else torch.as_tensor(np.array(array))
        return tensor.to(self.device)

    def _with_all_axes(self, local: Tensor) -> Tensor:
        shape, agents = self.spec.obs.local_shape, len(self.spec.agents)
        lead = tuple(local.shape[: local.ndim - len(shape)])
        if (*lead, *shape) != local.shape or len(lead) > 3 or lead[2:] not in [(), (agents,)]:
            raise ValueError(
                f"The model takes observations of shape {shape}, led by [rows], [T, rows] or "
                f"[T, B, {agents}]. It was given {tuple(local.shape)}."
            )
        if len(lead) == 3:
            return local
        steps, rows = (1, 1, *lead)[-2:]
        return local.reshape(steps, rows, 1, *shape).expand(steps, rows, agents, *shape)


def _standardized(x: Tensor, normalizer: Normalizer | None) -> Tensor:
    return x.float() if normalizer is None else normalizer.forward(x.float())


def _run_trunk(network: Network, *arrays: Any) -> Tensor:
    assert network.trunk is not None
    return network.trunk.forward(*arrays)


def _step_trunk(network: Network, *arrays: Any) -> Tensor:
    assert network.trunk is not None
    return network.trunk.step(*arrays)

"""What every model has: normalisers, and networks in the roles `actor`, `critic` and `shared`."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from rlrun.core.batch import Array, Batch, Obs
from rlrun.core.distributions import Distribution, SquashedGaussian
from rlrun.core.errors import RunError
from rlrun.core.spec import EnvSpec
from rlrun.models.assembly import assemble
from rlrun.models.calling import Deferred, Encodes, as_obs, as_tensor
from rlrun.models.calling import Output as Output
from rlrun.models.modes import Modes, is_dropout, switched
from rlrun.models.network import Network
from rlrun.models.normalizer import Normalizer
from rlrun.models.options import HeadOptions, ModelOptions
from rlrun.models.sources import split_state
from rlrun.models.structure import Inputs


class Model(nn.Module):
    """Each role holds one network for all agents, or one for each.

    Calling the model defines the policy: acting and export follow whatever a subclass or a hook
    makes of it. A class whose policy is just `distribution` of its acting head's outputs may say
    so with `acts_from_head = True` in its own body, and then acts without running the critic.
    """

    acts_from_head = False
    keeps_ratios = False  # learning must give the very probabilities and values that acting did
    codec: Encodes | None = None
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
        normalizer = partial(Normalizer, clip=options.normalize_clip)
        if options.normalize and spec.obs.vector_size:
            self.normalizer = normalizer((agents, spec.obs.vector_size))
        if options.normalize and options.central and spec.state and spec.state.vector_size:
            pieces = (agents,) if spec.state_per_agent else ()
            self.state_normalizer = normalizer((*pieces, spec.state.vector_size))

        self.roles, self.trunk_of, self._sources = assemble(spec, options, heads)
        self.carry_size = 0
        self.carry_columns: dict[str, slice] = {}
        for role, networks in self.roles.items():
            self.add_module(role, nn.ModuleList(networks).eval())
            if size := networks[0].carry_size:
                self.carry_columns[role] = slice(self.carry_size, self.carry_size + size)
                self.carry_size += size
        self.extras = nn.ModuleDict()  # trained and saved with the model, but no part of it
        self._modes = Modes()
        self._open_calls: list[None] = []

    def forward(
        self,
        observations: Batch | Obs | Array,
        *,
        state: Any = None,
        info: Any = None,
        carry: Array = None,
        sequence: bool = False,
    ) -> Output:
        """Runs on a batch from its stored memory, or on other observations from `carry`.

        These are a list of the env's own, each with its `state` and `info` if those are given:
        unrelated rows, or with `sequence` the steps of one episode. Or they are an array laid out
        like `batch.obs.local`, that leads with `[rows]`, `[T, rows]` or `[T, B, N]`. Missing axes
        are added, so the output always leads with `[T, B, N]`.
        """
        if isinstance(observations, Batch) and isinstance(observations.first, Tensor):
            return self._call(observations.obs, observations.carry, observations.first)
        on_device = partial(as_tensor, device=self.device)
        if isinstance(observations, Batch):
            obs, first = observations.obs.map(on_device), on_device(observations.first)
            carry = None if observations.carry is None else on_device(observations.carry)
        else:
            obs = as_obs(observations, self.spec, self.codec, state, info, sequence).map(on_device)
            first = torch.zeros(obs.local.shape[:3], dtype=torch.bool, device=obs.local.device)
            carry = torch.zeros((), device=first.device) if carry is None else on_device(carry)
            carry = carry.float().expand(*first.shape, self.carry_size)
        output = self._call(obs, carry, first)
        if not self._modes.is_learning:  # the weights may have moved by the time they are read
            _ = output.features, isinstance(observations, Batch) or output.carry
        return output

    def output(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Output:
        raise NotImplementedError

    def distribution(self, outputs: Tensor, obs: Obs) -> Distribution | SquashedGaussian:
        """The policy, from the outputs of the acting head."""
        raise NotImplementedError

    def scores(self, outputs: Array) -> Array:
        """What a policy chooses by, from the same outputs. They are a tensor or a NumPy array."""
        return outputs

    def features(self, role: str, obs: Obs, carry: Tensor | None, first: Tensor | None) -> Tensor:
        """What the role's head takes."""
        owner = self.trunk_of.get(role, role)
        memory = self._memory(owner, obs, carry, first)
        return self._after_shared(role, self._each(owner, _run, self._inputs(owner, obs), *memory))

    def next_features(self, role: str, batch: Batch) -> Tensor:
        """The same for each row's true successor, with the memory that the row leaves behind."""
        owner = self.trunk_of[role]
        successors = self._inputs(owner, batch.next_obs)
        if owner not in self.carry_columns:
            return self._after_shared(role, self._each(owner, _run, successors))
        first = batch.first.clone()
        first[1:] |= (batch.terminated | batch.truncated)[:-1]  # a dead agent's row follows no one
        memory = self._memory(owner, batch.obs, batch.carry, first)
        features = self._each(owner, _run, self._inputs(owner, batch.obs), *memory, successors)
        if batch.obs.alive is not None:
            joins = batch.next_obs.alive & ~batch.obs.alive
            if torch.compiler.is_compiling() or joins.any():
                blank = self._each(owner, _run, successors, memory[0], torch.ones_like(first))
                features = torch.where(joins[..., None], blank, features)
        return self._after_shared(role, features)

    def head(self, role: str, x: Tensor, *, frozen: bool = False) -> Tensor:
        """With `frozen`, gradients reach `x` but not the weights."""
        return self._each(role, partial(Network.run_head, frozen=frozen), x)

    def step(self, role: str | None, obs: Obs, carry: Tensor) -> tuple[Tensor | None, Tensor]:
        """One step of acting with memory: the role's outputs, and every memory advanced."""
        features, carries = None, []
        for owner, columns in self.carry_columns.items():
            memory, acts = carry[..., columns], role is not None and self.trunk_of[role] == owner
            if self.can_see(owner, obs):
                step = partial(Network.step, with_features=acts)
                memory = self._each(owner, step, self._inputs(owner, obs), memory)
                if role is not None and acts:
                    size = columns.stop - columns.start
                    memory, features = (
                        memory[..., :size],
                        self._after_shared(role, memory[..., size:]),
                    )
            carries.append(memory)
        if role is not None and features is None:
            features = self.features(role, obs, None, None)
        outputs = None if role is None or features is None else self.head(role, features)
        return outputs, torch.cat(carries, -1)

    def can_see(self, role: str, obs: Obs) -> bool:
        """False for a central critic without the state, as in a loaded agent."""
        return obs.state is not None or not self._sources[self.trunk_of.get(role, role)].state

    def learning(self) -> AbstractContextManager[None]:
        """In here, passes with a gradient and several rows run the user's modules in training
        mode. Frozen modules never are, nor any under `keeps_ratios`."""
        modes = self._modes.look(self)
        modes.on = [] if self.keeps_ratios else modes.trainable()
        return modes

    def rest(self) -> None:
        """Puts every module in eval mode, as acting needs."""
        self._modes.look(self)

    @property
    def keeps_statistics(self) -> bool:
        return self.options.normalize or (self.keeps_ratios and self._modes.look(self).has_buffers)

    @torch.no_grad()
    def observe(self, batch: Batch) -> None:
        """Adds a rollout's observations to the running statistics."""
        obs, valid = batch.obs.map(lambda x: x.flatten(0, 1)), batch.valid.flatten(0, 1)
        if self.normalizer is not None:
            self.normalizer.update(obs.vector if self.spec.obs.images else obs.local, valid)
        if self.state_normalizer is not None:
            known = valid if self.spec.state_at_reset else valid & ~batch.first.flatten(0, 1)
            state: Any = split_state(self.spec, obs.state)[1]
            own = self.spec.state_per_agent
            self.state_normalizer.update(*(state, known) if own else (state[:, 0], known.any(-1)))
        if self.keeps_ratios and self._modes.look(self).has_buffers:
            self._update_buffers(batch)

    def parameters_by_role(self) -> dict[str, list[nn.Parameter]]:
        return {role: list(self.get_submodule(role).parameters()) for role in self.roles}

    def loose_parameters(self) -> nn.ParameterList:
        """Those that a subclass holds outside the networks and `extras`."""
        placed = {
            x for name in (*self.roles, "extras") for x in self.get_submodule(name).parameters()
        }
        return nn.ParameterList([x for x in self.parameters() if x not in placed])

    def target_copy(self) -> Self:
        """A copy without gradients that keeps following this model's statistics."""
        kept = (self.normalizer, self.state_normalizer, self.codec)
        memo: dict[int, Any] = {id(part): part for part in kept}
        target = copy.deepcopy(self, memo).requires_grad_(False).eval()
        for module in target.modules():
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()
        return target

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _call(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Output:
        if torch.compiler.is_compiling():
            output = self.output(obs, carry, first)
        elif self._open_calls:  # unchecked, this runs until memory is gone
            raise RunError(
                "The model was called from inside its own forward pass. To run it on other "
                "observations, call run.model from a callback's on_loss."
            )
        else:
            self._open_calls.append(None)
            try:
                output = self.output(obs, carry, first)
            finally:
                self._open_calls.pop()
        output.deferred = {
            "features": Deferred(partial(self._acting_features, obs, carry, first)),
            "carry": Deferred(partial(self._last_carry, obs, carry, first)),
        }
        return output

    def _acting_features(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor | None:
        role = "actor" if "actor" in self.roles else next(iter(self.trunk_of))
        return self.features(role, obs, carry, first) if self.can_see(role, obs) else None

    def _last_carry(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor | None:
        if carry is None or not self.carry_size:
            return None
        carry = carry[:1]
        for time in range(len(first)):
            carry = self.step(None, obs[time : time + 1], carry * ~first[time, ..., None])[1]
        return carry[0]

    def _update_buffers(self, batch: Batch) -> None:
        """Batch norm and its like take in the rollout, after learning, as the normalisers do."""
        if not self.carry_size:
            batch = batch[batch.valid.any(-1)][None]
        modules = [module for module in self._modes.trainable() if not is_dropout(module)]
        if batch.valid[..., 0].numel() > 1:
            with switched(modules, training=True):
                self.output(batch.obs, batch.carry, batch.first)

    def _inputs(self, owner: str, obs: Obs) -> Inputs:
        normalizers = (self.normalizer, self.state_normalizer)
        return self._sources[owner].read(self.spec, obs, normalizers, self.agent_ids)

    def _memory(
        self, owner: str, obs: Obs, carry: Tensor | None, first: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        if carry is None or owner not in self.carry_columns:
            return ()
        return carry[:1, ..., self.carry_columns[owner]], first, obs.burn_in

    def _after_shared(self, role: str, x: Tensor) -> Tensor:
        """A role may have hidden layers of its own behind the shared ones."""
        if self.trunk_of.get(role, role) == role or self.roles[role][0].hidden is None:
            return x
        return self._each(role, _run, Inputs([], x, None))

    def _each(self, role: str, call: Callable[..., Tensor], *arrays: Any) -> Tensor:
        """Calls each agent's network on that agent's rows."""
        if (on := self._modes.on) and on[0].training and not _trains(arrays[0]):
            with switched(on, training=False):
                return self._each(role, call, *arrays)
        networks = self.roles[role]
        if len(networks) == 1:
            return call(networks[0], *arrays)
        results = [
            call(network, *(_of_agent(x, agent) for x in arrays))
            for agent, network in enumerate(networks)
        ]
        return torch.cat(results, 2)


def _run(network: Network, *arrays: Any) -> Tensor:
    return network(*arrays)  # type: ignore[no-any-return]


def _trains(x: Inputs | Tensor) -> bool:
    """Targets have no gradient, and one row has no batch statistics."""
    lead = x.shape if isinstance(x, Tensor) else x.lead
    return torch.is_grad_enabled() and lead[0] * lead[1] > 1


def _of_agent(x: Any, agent: int) -> Any:
    if isinstance(x, Inputs):
        images = [_of_agent(image, agent) for image in x.images]
        return Inputs(images, _of_agent(x.vector, agent), _of_agent(x.raw, agent))
    return None if x is None else x[:, :, agent : agent + 1]

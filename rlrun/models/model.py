"""What every model has: normalisers, and networks in the roles `actor`, `critic` and `shared`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import torch
from torch import Tensor, nn

from rlrun.core.batch import Array, Batch, Obs
from rlrun.core.distributions import Distribution, SquashedGaussian
from rlrun.core.spec import EnvSpec
from rlrun.core.streams import Stream
from rlrun.models.assembly import assemble
from rlrun.models.calling import CallDepth, Deferred, Encodes, Observed, as_obs, as_tensor
from rlrun.models.calling import Output as Output
from rlrun.models.chain import TorchChain, chain_of
from rlrun.models.modes import Modes
from rlrun.models.network import Network, per_agent, run
from rlrun.models.normalizer import normalizer_for
from rlrun.models.options import HeadOptions, ModelOptions
from rlrun.models.sources import split_state, vector_of
from rlrun.models.structure import Inputs
from rlrun.models.successors import on_successors
from rlrun.models.target_copies import TargetCopy
from rlrun.models.unmodified import UNSET, Watch, is_built_in


class Model(nn.Module):
    """What `ActorCritic`, `QNetwork` and `ActorQ` share.

    A model has a network for each role, such as `actor` and `critic`. The agents share it, or each
    has its own. `model(batch)` defines the policy and the values, so acting, targets and export
    follow any change that a subclass or a hook makes to it. The other calls, such as `policy`, give
    one part of that result, and in an unmodified model they run only the networks that they need.
    Every call is in eval mode unless it is given `train=True`.
    """

    learns_in_eval_mode = (
        False  # learning must give the very probabilities and values that acting did
    )
    agent_ids: Tensor | None
    used: Tensor | None

    def __init__(self, spec: EnvSpec, options: ModelOptions, heads: dict[str, HeadOptions]) -> None:
        super().__init__()
        self.spec, self.options = spec, options
        self.codec: Encodes | None = None
        self.value_streams: dict[str, Stream] = {}  # only an ActorCritic has any
        agents, used = len(spec.agents), spec.action.used
        with_ids = agents > 1 and options.share_agents
        self.register_buffer("agent_ids", torch.eye(agents) if with_ids else None, persistent=False)
        self.register_buffer("used", torch.tensor(used).float() if used else None, persistent=False)
        self.normalizer = self.state_normalizer = None
        normalizer = partial(normalizer_for, clip=options.normalize_clip)
        if options.normalize and spec.obs.vector_size:
            self.normalizer = normalizer((agents,), spec.obs)
        if options.normalize and options.central and spec.state and spec.state.vector_size:
            pieces = (agents,) if spec.state_per_agent else ()
            self.state_normalizer = normalizer(pieces, spec.state)

        self.roles, self.trunk_of, self._sources = assemble(spec, options, heads)
        self.carry_size = 0
        self.carry_columns: dict[str, slice] = {}
        for role, networks in self.roles.items():
            self.add_module(role, nn.ModuleList(networks).eval())
            if size := networks[0].carry_size:
                self.carry_columns[role] = slice(self.carry_size, self.carry_size + size)
                self.carry_size += size
        self.extras = nn.ModuleDict()  # more networks, which are trained and saved with the model
        self.modes = Modes()
        self.target_copies: list[TargetCopy] = []
        self._depth = CallDepth()
        # Setting an attribute of a module is slow, and a compiled graph would check each.
        self._known = SimpleNamespace(watch=UNSET, unmodified=False, checked_version=0)

    # The calls into a model.

    def __call__(self, observations: Any, *args: Any, train: bool = False, **kwargs: Any) -> Any:
        """Runs `forward` and its hooks: in eval mode, or with `train=True` in train mode."""
        is_batch, is_unmodified = isinstance(observations, Batch), self.is_unmodified()
        if is_batch and not is_unmodified:
            given = observations
            observations = Observed(given.obs, given.carry, given.first, given.valid)
        with self.in_mode(train, observations.first if is_batch else None):
            if torch.compiler.is_dynamo_compiling():  # it cannot follow the nested block below
                output = super().__call__(observations, *args, **kwargs)
            else:
                with self._depth:
                    call = self.forward if is_unmodified else super().__call__
                    output = call(observations, *args, **kwargs)
            # A subclass that makes an Output of its own need not know of the streams.
            lacks_streams = self.value_streams and is_batch and not output.streams
            if lacks_streams and isinstance(first := observations.first, Tensor):
                output.streams = self._stream_values(observations.obs, observations.carry, first)
            return output

    def policy(self, batch: Batch, *, train: bool = False) -> Any:
        """The distribution of each row's action."""
        if not (self.is_unmodified() and "actor" in self.roles):
            return self(batch, train=train).dist
        with self.in_mode(train, batch.first):
            outputs = self._head_outputs("actor", batch.obs, batch.carry, batch.first)
            return self.distribution(outputs, batch.obs)

    def next_policy(self, batch: Batch, *, train: bool = False) -> Any:
        """The distribution of the action in each row's next observation."""
        if not (self.is_unmodified() and "actor" in self.roles):
            return on_successors(self, partial(self.policy, train=train), batch)
        with self.in_mode(train, batch.first):
            return self.distribution(self._next_head_outputs("actor", batch), batch.next_obs)

    # What a subclass overrides.

    def forward(
        self,
        observations: Any,
        *,
        state: Any = None,
        info: Any = None,
        carry: Array = None,
        sequence: bool = False,
    ) -> Output:
        """Runs the model on a batch, from its stored memory, or on observations, from `carry`.

        Observations may be a list in the env's own types, with optional lists `state` and `info`.
        They are unrelated rows or, with `sequence=True`, the steps of one episode. They may also be
        an array laid out like `batch.obs.local`, whose first axes are `[rows]`, `[T, rows]` or `[T,
        B, N]`. The output's first axes are always `[T, B, N]`.
        """
        is_batch = isinstance(observations, Batch)
        is_by_hand = not (is_batch and isinstance(observations.first, Tensor))
        if is_batch:
            obs, carry, first = observations.obs, observations.carry, observations.first
        else:
            obs, first = as_obs(observations, self.spec, self.codec, state, info, sequence)
        if is_by_hand:
            on_device = partial(as_tensor, device=self.device)
            obs = obs.map(on_device)
            first = on_device(first).expand(obs.lead)
            carry = on_device(0.0 if carry is None else carry).float()
            carry = carry.expand(*first.shape, self.carry_size)
        output = self.output(obs, carry, first)
        output.deferred = {
            "features": Deferred(partial(self._acting_features, obs, carry, first)),
            "carry": Deferred(partial(self._last_carry, obs, carry, first)),
        }
        if is_by_hand and not self.modes.is_learning:  # the weights may move before they are read
            _ = output.features, is_batch or output.carry
        return output

    def output(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Output:
        """The whole result for observations that lead with `[T, B, N]`."""
        raise NotImplementedError

    def features(self, role: str, obs: Obs, carry: Tensor | None, first: Tensor | None) -> Tensor:
        """The input of the head of the `actor` or the `critic`, `[T, B, N, features]`."""
        owner = self.trunk_of.get(role, role)
        networks = self.roles[owner]
        arrays = self._inputs(owner, obs), *self._memory(owner, obs, carry, first)
        x = networks[0](*arrays) if len(networks) == 1 else per_agent(networks, run, *arrays)
        return self._after_shared(role, x)

    def head(self, role: str, x: Tensor) -> Tensor:
        """The outputs of that role's head, `[T, B, N, outputs]`."""
        networks = self.roles[role]
        if len(networks) == 1:
            return networks[0].run_head(x)
        return per_agent(networks, Network.run_head, x)

    def distribution(self, outputs: Tensor, obs: Obs) -> Distribution | SquashedGaussian:
        """The policy, from the outputs of the acting head."""
        raise NotImplementedError

    # For acting, the learner and rlrun's own models.

    def is_unmodified(self) -> bool:
        """No override or hook changes the model or one of its networks. Their parts may be any."""
        known = self._known  # a compiled graph takes the answer that `learning` got
        if not torch.compiler.is_dynamo_compiling() and known.watch.changed():
            modules = [self, *(network for role in self.roles.values() for network in role)]
            inside = [x for network in modules[1:] for x in network.modules()]
            known.watch = Watch([self, *inside], parameters=False, attributes=True)
            known.unmodified = all(map(is_built_in, modules))
            known.chains = {role: self._make_chain(role) for role in self.trunk_of}
        return known.unmodified  # type: ignore[no-any-return]

    def learning(self, batch: Batch | None = None) -> AbstractContextManager[None]:
        """Around the calls on a batch, which may be compiled: the model is looked at only once."""
        modes, known = self.modes.refresh(self), self._known
        self.is_unmodified()
        if batch is not None and known.checked_version != modes.version:
            known.checked_version = modes.version
            for target in self.target_copies:
                target.require_same_function(self, batch)
        return modes.find_trainable().opened(is_learning=True)

    def in_mode(self, train: bool, rows: Tensor | None = None) -> AbstractContextManager[None]:
        """`rows` leads with `[T, B]`. A lone row has no batch statistics, and stays in eval."""
        modes = self.modes
        if not (modes.is_open or torch.compiler.is_dynamo_compiling()):
            is_ready = not (modes.refresh(self).needs_opening or train)
            return nullcontext() if is_ready else self._opened(train, rows)
        train = train and modes.matters and (rows is None or rows.shape[0] * rows.shape[1] > 1)
        return nullcontext() if train == modes.is_training else modes.switched(train)

    def scores(self, outputs: Array) -> Array:
        """What a policy chooses by, from the acting head's outputs: a tensor or a NumPy array."""
        return outputs

    def next_features(self, role: str, batch: Batch) -> Tensor:
        """`features` of each row's successor in an unmodified model, in one pass over the rows."""
        owner = self.trunk_of[role]
        networks, successors = self.roles[owner], self._inputs(owner, batch.next_obs)
        if owner not in self.carry_columns:
            return self._after_shared(role, per_agent(networks, run, successors))
        first = batch.first.clone()
        first[1:] |= (batch.terminated | batch.truncated)[:-1]  # a dead agent's row follows no one
        memory = self._memory(owner, batch.obs, batch.carry, first)
        features = per_agent(networks, run, self._inputs(owner, batch.obs), *memory, successors)
        if batch.obs.alive is not None:
            joins = batch.next_obs.alive & ~batch.obs.alive
            if torch.compiler.is_compiling() or joins.any():
                blank = per_agent(networks, run, successors, memory[0], torch.ones_like(first))
                features = torch.where(joins[..., None], blank, features)
        return self._after_shared(role, features)

    def step(self, role: str | None, obs: Obs, carry: Tensor) -> tuple[Tensor | None, Tensor]:
        """One step of acting with memory: the role's outputs, and every memory advanced."""
        features, carries = None, []
        for owner, columns in self.carry_columns.items():
            memory, acts = carry[..., columns], role is not None and self.trunk_of[role] == owner
            if self.can_see(owner, obs):
                step = partial(Network.step, with_features=acts)
                memory = per_agent(self.roles[owner], step, self._inputs(owner, obs), memory)
                if role is not None and acts:
                    size = columns.stop - columns.start
                    features = self._after_shared(role, memory[..., size:])
                    memory = memory[..., :size]
            carries.append(memory)
        if role is not None and features is None:
            features = self.features(role, obs, None, None)
        outputs = None if role is None or features is None else self.head(role, features)
        return outputs, torch.cat(carries, -1)

    def can_see(self, role: str, obs: Obs) -> bool:
        """False for a central critic without the state, as in a loaded agent."""
        return obs.state is not None or not self._sources[self.trunk_of.get(role, role)].state

    def sees_as_actor(self, owner: str) -> bool:
        """Whether a network's input is the observation and any agent id, and nothing else."""
        sources = self._sources[owner]
        return sources.obs and not sources.state and sources.ids == (self.agent_ids is not None)

    @property
    def keeps_statistics(self) -> bool:
        has_own = self.learns_in_eval_mode and self.modes.refresh(self).has_buffers
        return self.options.normalize or has_own

    @torch.no_grad()
    def observe(self, batch: Batch) -> None:
        """Adds a rollout's observations to the running statistics."""
        obs, valid = batch.obs.map(lambda x: x.flatten(0, 1)), batch.valid.flatten(0, 1)
        if self.normalizer is not None:
            self.normalizer.update(vector_of(self.spec, obs), valid)
        if self.state_normalizer is not None:
            known = valid if self.spec.state_at_reset else valid & ~batch.first.flatten(0, 1)
            state: Any = split_state(self.spec, obs.state)[1]
            own = self.spec.state_per_agent
            self.state_normalizer.update(*(state, known) if own else (state[:, 0], known.any(-1)))
        if (
            self.learns_in_eval_mode and self.modes.refresh(self).has_buffers
        ):  # such as batch norm's
            batch = batch if self.carry_size else batch[batch.valid.any(-1)][None]
            if batch.valid[..., 0].numel() > 1:
                with self.learning(), self.modes.updating_statistics():
                    self(batch)

    def parameters_by_role(self) -> dict[str, list[nn.Parameter]]:
        return {role: list(self.get_submodule(role).parameters()) for role in self.roles}

    def loose_parameters(self) -> nn.ParameterList:
        """Those that a subclass holds outside the networks and `extras`."""
        placed = {
            x for name in (*self.roles, "extras") for x in self.get_submodule(name).parameters()
        }
        return nn.ParameterList([x for x in self.parameters() if x not in placed])

    def target_copy(self, *roles: str) -> Self:
        """A copy without gradients that keeps following this model's statistics.

        `roles` are the networks in it that will be used; by default all.
        """
        self.target_copies.append(TargetCopy.of(self, roles))
        return self.target_copies[-1].target  # type: ignore[return-value]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _head_outputs(self, role: str, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor:
        if chain := self._present_chain(role):
            return chain.run(obs.local)
        return self.head(role, self.features(role, obs, carry, first))

    def _next_head_outputs(self, role: str, batch: Batch) -> Tensor:
        if chain := self._present_chain(role):
            return chain.run(batch.next_obs.local)
        return self.head(role, self.next_features(role, batch))

    def _present_chain(self, role: str) -> TorchChain | None:
        applies = not torch.compiler.is_compiling() and self.is_unmodified()
        return self._known.chains[role] if applies else None

    def _make_chain(self, role: str) -> TorchChain | None:
        owners = list(dict.fromkeys([self.trunk_of[role], role]))
        networks, sources = [x for one in owners for x in self.roles[one]], self._sources[owners[0]]
        if sources.ids or sources.state or len(networks) > len(owners):
            return None
        layers = chain_of(networks)
        return None if layers is None else TorchChain(layers, self.normalizer)

    @contextmanager
    def _opened(self, train: bool, rows: Tensor | None) -> Iterator[None]:
        modes = self.modes
        with (modes.find_trainable() if train else modes).opened(), self.in_mode(train, rows):
            yield

    def _stream_values(self, obs: Obs, carry: Tensor | None, first: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def _acting_features(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor | None:
        role = "actor" if "actor" in self.roles else next(iter(self.trunk_of))
        with self.in_mode(False):
            return self.features(role, obs, carry, first) if self.can_see(role, obs) else None

    def _last_carry(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor | None:
        if carry is None or not self.carry_size:
            return None
        carry = carry[:1]
        with self.in_mode(False):
            for time in range(len(first)):
                carry = self.step(None, obs[time : time + 1], carry * ~first[time, ..., None])[1]
        return carry[0]

    def _inputs(self, owner: str, obs: Obs) -> Inputs:
        normalizers = (self.normalizer, self.state_normalizer)
        return self._sources[owner].read(self.spec, obs, normalizers, self.agent_ids)

    def _memory(
        self, owner: str, obs: Obs, carry: Tensor | None, first: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        if carry is None or owner not in self.carry_columns:
            return None, first
        return carry[:1, ..., self.carry_columns[owner]], first, obs.burn_in

    def _after_shared(self, role: str, x: Tensor) -> Tensor:
        """A role may have hidden layers of its own behind the shared ones."""
        if self.trunk_of.get(role, role) == role or self.roles[role][0].hidden is None:
            return x
        return per_agent(self.roles[role], run, Inputs([], x))

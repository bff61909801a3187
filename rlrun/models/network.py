"""One network: an encoder, perhaps a cell, the hidden layers, and a head."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.core.errors import Refusal
from rlrun.core.spec import EnvSpec, ObsSpec
from rlrun.models import contracts
from rlrun.models.contracts import ROWS, Trial
from rlrun.models.encoders import Encoder, image_part
from rlrun.models.heads import Branches, StateDependentNoise
from rlrun.models.memory import GRU, LSTM, unroll
from rlrun.models.mlp import MLP, Layers, linear
from rlrun.models.options import HeadOptions, ModelOptions
from rlrun.models.pointer import Items, Pointer, features_and_items, item_mask, item_width
from rlrun.models.precision import CONVOLUTIONS, in_bfloat16
from rlrun.models.set_encoders import ItemLayer
from rlrun.models.structure import Inputs, Structure, at
from rlrun.models.transformer import Transformer

MAX_WEIGHTS = 200_000_000  # in one stack of hidden layers or one built-in cell
_CELLS: dict[str, Callable[[int, ModelOptions], nn.Module]] = {
    "lstm": lambda inputs, options: LSTM(inputs, options.memory),
    "gru": lambda inputs, options: GRU(inputs, options.memory),
    "transformer": lambda inputs, o: Transformer(inputs, o.memory, o.context, o.heads),
}


class Network(nn.Module):
    """What is clipped as one. It is built part by part, and any part may be absent.

    With shared layers, the actor's and the critic's `Network` follow a third. Calling it gives its
    features, the input of its head; `size` is their width, without the `items` for a pointer.
    """

    def __init__(self, size: int = 0, items: Items | None = None) -> None:
        super().__init__()
        self.size, self.carry_size, self.items = size, 0, items
        self._pointed: tuple[Any, ...] = ()  # the keys of the items' set, as the encoder gets it
        self._points = False  # its own head takes the items
        self._padding = 0
        self.marks_first_step = self.uses_bfloat16 = False
        self.trials: list[Trial] = []  # of the user's parts
        self.encoder: nn.Module | None = None
        self.rest: nn.Module | None = None  # the built-in encoder, for what the first leaves
        self.cell: nn.Module | None = None
        self.hidden: nn.Module | None = None

    def add_encoder(
        self, own: Structure, rest: ObsSpec, options: ModelOptions, pointing: EnvSpec | None = None
    ) -> None:
        """`rest` is what follows the network's own input: an agent id, and the state.

        With `pointing`, the encoder also gives the items of that env's pointer.
        """
        built_in = partial(Encoder, part=image_part(options), sets=options)
        if options.encoder is None:  # any other takes the whole vector, joined
            layout = replace(own.layout, vector_size=own.layout.vector_size + rest.plain_size)
            convolved = options.trunk is None and options.images != "flatten"
            own = Structure.joined(layout, interleaved=convolved)
            rest = replace(rest, vector_size=rest.vector_size - rest.plain_size)
        self._own, self._rest = own, Structure.joined(rest)
        self.size, key, pointer = own.layout.vector_size, None, None
        if pointing is not None and pointing.pointer is not None:
            self._pointed = pointer = own.path_of(pointing.pointer)
            self.items = Items(own.sets[pointing.pointer].slots, 0, pointing.action.choices[0])
        if options.encoder is not None:
            key = options.key("encoder")
            self.encoder = contracts.built(key, options.encoder, own.space)
        elif options.trunk is not None:
            if not (own.layout.images or own.layout.plain_size):
                raise Refusal("model.trunk takes no set, and there is no more. Use model.encoder.")
            key, axes = "model.trunk", 3 if own.layout.images else 1
            trunk = partial(_trunk, options.trunk)
            self.encoder = built_in(own.space, part=trunk, part_axes=axes, pointer=pointer).eval()
        elif own.layout.images or own.sets:
            self.encoder = built_in(own.space, pointer=pointer)
        if self.encoder is not None:
            self.size, items = self._encoder_width(self.encoder, own, key)
            if self.items is not None:
                self.items = replace(self.items, width=item_width(key, items, self.items.slots))
        if rest.size:
            self.rest = built_in(self._rest.space)
            self.size += self._encoder_width(self.rest, self._rest, None)[0]
        convolves = any(isinstance(module, CONVOLUTIONS) for module in self.modules())
        self.uses_bfloat16 = convolves and options.precision == "bf16"

    def widen(self, size: int) -> None:
        """Pads the encoder's features with zeros, to the width of another agent's."""
        self._padding, self.size = size - self.size, size

    def mark_first_step(self) -> None:
        """One more feature, which is 1 on an episode's first step."""
        self.marks_first_step, self.size = True, self.size + 1

    def add_cell(self, options: ModelOptions) -> None:
        key, kind, inputs = options.key("cell"), options.cell, self.size
        if kind is None:
            return
        if isinstance(kind, str):
            _limit(options.key("memory"), 4 * options.memory * (inputs + options.memory))
            cell = _CELLS[kind](inputs, options)
        else:
            cell = contracts.built(key, kind, inputs)
        self.cell, self.carry_size = cell, contracts.carry_size(key, cell)
        trial = Trial(key, cell, partial(_call, cell), partial(_random, inputs, self.carry_size))
        self.size = contracts.cell_width(key, trial.run(), self.carry_size)
        if not isinstance(kind, str):
            self.trials.append(trial)

    def add_hidden(self, options: ModelOptions, gain: float | None) -> None:
        if options.hidden:
            self.hidden = _hidden(self.size, options, gain)
            self.size = options.hidden[-1]

    def add_head(self, head: HeadOptions, options: ModelOptions, *, with_hidden: bool) -> None:
        gain = head_gain(head, options)
        self._points = head.per_action > 0 and self.items is not None
        if head.extra_inputs or head.copies > 1:
            inputs = self.size + head.extra_inputs
            branches: list[nn.Module] = []
            for _ in range(head.copies):
                layers = list(_hidden(inputs, options, gain)) if with_hidden else []
                size = (inputs, *options.hidden)[-1] if with_hidden else inputs
                if self._points:
                    branches.append(self._pointer(Layers(*layers), size, head, options))
                    continue
                last = self._last_layer(size, head.outputs, options, gain)
                branches.append(Layers(*layers, last))
            self.head: nn.Module = Branches(branches)
            return
        if with_hidden:
            self.add_hidden(options, gain)
        if self._points:
            self.head = self._pointer(nn.Identity(), self.size, head, options)
            return
        actions = head.log_std_outputs
        if options.sde and actions:
            means = self._last_layer(self.size, head.outputs - actions, options, gain)
            self.head = StateDependentNoise(means, self.size, actions, options.log_std)
            return
        self.head = self._last_layer(self.size, head.outputs, options, gain)
        if head.log_std:
            self.log_std = nn.Parameter(torch.full((head.log_std,), float(options.log_std)))
        if actions and options.log_std:
            if options.head is not None:
                raise Refusal(
                    f"Here {options.key('head')} gives the log standard deviations, so "
                    "model.log_std cannot set them. Set them in the head, and model.log_std=0."
                )
            self.head.get_parameter("bias").data[-actions:] += options.log_std

    def forward(
        self,
        inputs: Inputs,
        carry: Tensor | None = None,
        first: Tensor | None = None,
        burn_in: Tensor | None = None,
        then: Inputs | None = None,
    ) -> Tensor:
        """For rows that lead with `[T, B, N]` or, given those in `then`, for their successors."""
        lead = inputs.lead
        (x, items), cell, hidden = self._encode(inputs), self.cell, self.hidden
        if self.marks_first_step:
            x = nn.functional.pad(x, (0, 1)) if first is None else _joined(x, first)
        if cell is not None:
            assert carry is not None and first is not None
            later, items = (None, items) if then is None else self._encode(then)
            x = unroll(
                cell,
                x.unflatten(0, (lead[0], -1)),
                carry.flatten(0, 2),
                first.flatten(1),
                None if burn_in is None else burn_in.flatten(1),
                None if later is None else later.unflatten(0, (lead[0], -1)),
            ).flatten(0, 1)
        x = x if hidden is None else self._run(hidden, x)
        return (x if items is None else torch.cat([x, items], 1)).reshape(*lead, -1)

    def step(self, inputs: Inputs, carry: Tensor, *, with_features: bool) -> Tensor:
        """One step with memory: the new carry, and behind it the features if they are wanted."""
        cell, hidden = self.cell, self.hidden
        assert cell is not None
        x, items = self._encode(inputs)
        x, after = cell(x, carry.flatten(0, 2))
        if with_features:
            x = x if hidden is None else self._run(hidden, x)
            after = torch.cat([after, x] if items is None else [after, x, items], -1)
        return after.reshape(*carry.shape[:3], -1)  # type: ignore[no-any-return]

    def is_chain(self) -> bool:
        """Its encoder, hidden layers and head run in turn on the input vector as it is."""
        is_bare = dict(self.named_children()).keys() <= {"encoder", "hidden", "head"}
        # A convolution may run in bfloat16, which is `forward`'s to arrange.
        is_bare = is_bare and not any(isinstance(x, CONVOLUTIONS) for x in self.modules())
        return is_bare and (self.encoder is None or (self._own.is_vector and not self._padding))

    def run_head(self, x: Tensor, frozen: bool = False) -> Tensor:
        head: Any = self.head
        if self.items is not None and not self._points:  # they are another head's
            x = x[..., : -self.items.size]
        if frozen:
            weights = {key: w.detach() for key, w in head.named_parameters(remove_duplicate=False)}
            head = partial(torch.func.functional_call, head, weights, tie_weights=False)
        outputs: Tensor = head(x.reshape(-1, x.shape[-1]))
        return outputs.reshape(*x.shape[:-1], -1)

    def _run(self, part: nn.Module, inputs: Any) -> Any:
        return in_bfloat16(part, inputs) if self.uses_bfloat16 else part(inputs)

    def _encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """`[rows, features]`, and any `[rows, items.size]`."""
        encoder, rest, items = self.encoder, self.rest, None
        if encoder is None and rest is None:
            assert inputs.vector is not None
            x: Any = inputs.vector.flatten(0, 2)
            size = 0 if self.items is None else self.items.size
            return (x[:, :-size], x[:, -size:]) if size else (x, None)
        rows = inputs.rows()
        x = vector = rows.vector
        if encoder is not None:
            obs = self._own(rows)
            mask = None if self.items is None else item_mask(at(obs, self._pointed)).unsqueeze(-1)
            x, items = features_and_items(self._run(encoder, obs))
            items = None if mask is None else torch.cat([items.where(mask, 0), mask], -1).flatten(1)
        if rest is not None:
            taken = self._own.layout
            vector = None if vector is None else vector[:, taken.plain_size :]
            images, sets = rows.images[len(taken.images) :], rows.sets[len(taken.sets) :]
            others = self._run(rest, self._rest(Inputs(images, vector, sets=sets)))
            x = others if x is None else torch.cat([x, others], 1)
        return nn.functional.pad(x, (0, self._padding)) if self._padding else x, items

    def _encoder_width(
        self, encoder: nn.Module, structure: Structure, key: str | None
    ) -> tuple[int, Any]:
        """And what it gave for a pointer. `key` names the user's code in it."""
        call = partial(_call_nested, encoder, structure)
        trial = Trial(key or "The encoder", encoder, call, partial(structure.example, ROWS))
        if key is not None:
            self.trials.append(trial)
        features, items = features_and_items(trial.run()) if structure.sets else (trial.run(), None)
        return contracts.width(trial.key, features), items

    def _pointer(
        self, hidden: nn.Module, inputs: int, head: HeadOptions, options: ModelOptions
    ) -> Pointer:
        """`hidden` gives `inputs` features for the row as a whole."""
        items, groups, width = self.items, head.per_action, options.item_features
        assert items is not None
        last = partial(self._last_layer, options=options, gain=head_gain(head, options))
        others = head.outputs - groups * items.actions
        joint = ItemLayer(items.width, inputs, width, options.layer_norm)
        score, whole = last(width, groups), last(inputs, others) if others else None
        return Pointer(items, groups, hidden=hidden, joint=joint, score=score, whole=whole)

    def _last_layer(
        self, inputs: int, outputs: int, options: ModelOptions, gain: float | None
    ) -> nn.Module:
        if options.head is None:
            return linear(inputs, outputs, gain)
        key = options.key("head")
        head = contracts.built(key, options.head, inputs, outputs)
        self.trials.append(Trial(key, head, partial(_call, head), partial(_random, inputs)))
        contracts.width(key, self.trials[-1].run(), "outputs", outputs)
        return head


def per_agent(networks: list[Network], call: Callable[..., Tensor], *arrays: Any) -> Tensor:
    """Calls each agent's network on that agent's rows, or the one network on all."""
    if len(networks) == 1:
        return call(networks[0], *arrays)
    results = [
        call(network, *(_of_agent(x, agent) for x in arrays))
        for agent, network in enumerate(networks)
    ]
    return torch.cat(results, 2)


def run(network: Network, *arrays: Any) -> Tensor:
    return network(*arrays)  # type: ignore[no-any-return]


def _of_agent(x: Any, agent: int) -> Any:
    if isinstance(x, Inputs):
        return x.map(lambda array: _of_agent(array, agent))
    return None if x is None else x[:, :, agent : agent + 1]


def head_gain(head: HeadOptions, options: ModelOptions) -> float | None:
    if options.orthogonal is None:
        return head.gain
    return (head.gain or 1.0) if options.orthogonal else None


def _hidden(inputs: int, options: ModelOptions, gain: float | None) -> MLP:
    sizes = [inputs, *options.hidden]
    _limit(options.key("hidden"), sum(a * b for a, b in pairwise(sizes)))
    activation, layer_norm = options.activation, options.layer_norm
    return MLP(sizes, activation, gain=gain, activate_last=True, layer_norm=layer_norm)


def _limit(key: str, weights: int) -> None:
    if weights > MAX_WEIGHTS:
        raise Refusal(f"{key} asks for {weights:,} weights, and the limit is {MAX_WEIGHTS:,}.")


def _trunk(make: Callable[[tuple[int, ...]], nn.Module], shape: tuple[int, ...]) -> nn.Module:
    trunk = contracts.built("model.trunk", make, shape)
    result = trunk(torch.zeros(ROWS, *shape))
    is_map = isinstance(result, Tensor) and result.ndim > 2
    contracts.width("model.trunk", result.flatten(1) if is_map else result)
    return trunk


def _joined(x: Tensor, column: Tensor) -> Tensor:
    return torch.cat([x, column.reshape(-1, 1).to(x.dtype)], 1)


def _call(module: nn.Module, inputs: Any) -> Any:
    return module(*inputs)


def _call_nested(encoder: nn.Module, structure: Structure, leaves: Any) -> Any:
    return encoder(structure.nest(leaves))


def _random(*widths: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(ROWS, width, generator=generator) for width in widths]

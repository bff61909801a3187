"""`Model.step` in NumPy, for a model whose cells are the built-in LSTM or GRU on a vector."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from rlrun.core.batch import Array
from rlrun.models.chain import is_known, layers_in
from rlrun.models.memory import GRU, LSTM
from rlrun.models.model import Model
from rlrun.models.network import Network
from rlrun.models.unmodified import is_exactly
from rlrun.policies.numpy_pass import NumPyPass, Step, is_scaled_as_usual, product, sigmoid

Cell = Callable[[Array, Array], list[Array]]  # the carry's new parts, of which the first is output


class NumPyMemory(NumPyPass):
    """Its chain is the layers behind the acting network's cell."""

    def __init__(self, model: Model, role: str, layers: list[nn.Module]) -> None:
        rnns: list[Any] = [model.roles[owner][0].cell.rnn for owner in model.carry_columns]  # type: ignore[union-attr]
        super().__init__(model, [layers], also_viewed=rnns)
        self._cells = list(zip(map(_cell, rnns), model.carry_columns.values(), strict=True))
        self._acting = list(model.carry_columns).index(model.trunk_of[role])

    def step(self, local: Array, carry: Array) -> tuple[Array, Array]:
        """The head's outputs, and the carry after this step."""
        x, before = self.inputs(local), carry.reshape(-1, carry.shape[-1])
        rows = x.reshape(len(before), -1)
        states = [cell(rows, before[:, columns]) for cell, columns in self._cells]
        after = np.concatenate([part for state in states for part in state], 1)
        outputs = self.through(states[self._acting][0])
        return outputs.reshape(*x.shape[:2], -1), after.reshape(carry.shape)


def numpy_memory(model: Model, role: str) -> NumPyMemory | None:
    """None where any part must run in torch."""
    trunk = model.trunk_of[role]
    if trunk not in model.carry_columns or not is_scaled_as_usual(model):
        return None
    if not all(_begins_with_a_cell(model, owner) for owner in model.carry_columns):
        return None
    networks = [model.roles[owner][0] for owner in dict.fromkeys([trunk, role])]
    layers = layers_in([*(network.hidden for network in networks), networks[-1].head])
    return NumPyMemory(model, role, layers) if all(map(is_known, layers)) else None


def _begins_with_a_cell(model: Model, owner: str) -> bool:
    network, *others = model.roles[owner]
    cell: Any = network.cell
    is_bare = dict(network.named_children()).keys() <= {"cell", "hidden", "head"}
    if others or not (is_bare and is_exactly(network, Network) and model.sees_as_actor(owner)):
        return False
    if is_exactly(cell, LSTM):
        return _is_as_built(cell.rnn, nn.LSTM)
    return is_exactly(cell, GRU) and _is_as_built(cell.rnn, nn.GRU)


def _is_as_built(rnn: Any, kind: type) -> bool:
    return is_exactly(rnn, kind) and len(list(rnn.parameters())) == 4


def _cell(rnn: Any) -> Cell:
    of_x, of_hidden = (
        product(getattr(rnn, f"weight_{side}_l0"), getattr(rnn, f"bias_{side}_l0"))
        for side in ("ih", "hh")
    )
    return (_lstm if isinstance(rnn, nn.LSTM) else _gru)(of_x, of_hidden, rnn.hidden_size)


def _lstm(of_x: Step, of_hidden: Step, width: int) -> Cell:
    def step(x: Array, carry: Array) -> list[Array]:
        gates = of_x(x) + of_hidden(carry[:, :width])
        candidate, gates = np.tanh(gates[:, 2 * width : 3 * width]), sigmoid(gates)
        memory = gates[:, width : 2 * width] * carry[:, width:] + gates[:, :width] * candidate
        return [gates[:, 3 * width :] * np.tanh(memory), memory]

    return step


def _gru(of_x: Step, of_hidden: Step, width: int) -> Cell:
    def step(x: Array, carry: Array) -> list[Array]:
        new, old = of_x(x), of_hidden(carry)
        gates = sigmoid(new[:, : 2 * width] + old[:, : 2 * width])
        candidate = np.tanh(new[:, 2 * width :] + gates[:, :width] * old[:, 2 * width :])
        return [candidate + gates[:, width:] * (carry - candidate)]

    return step

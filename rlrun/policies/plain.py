"""Lets a small NumPy class, which knows only rows, act for all envs and agents."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from rlrun.core.batch import Array, Batch, Obs
from rlrun.core.errors import RunError
from rlrun.core.records import State
from rlrun.models.model import Model
from rlrun.policies.forward import numpy_standardizer, with_agent_ids
from rlrun.policies.policy import Policy
from rlrun.policies.sampling import Rng, pick
from rlrun.policies.softmax import SoftmaxPolicy


class RowPolicy(Protocol):
    """`obs` is `[rows, size]`, `mask` is `[rows, actions]` or None, and the rest are `[rows]`."""

    def act(self, obs: Array, mask: Array, rng: Rng) -> Array:
        """Action indices, drawn with `rng`, or the best ones where it is None."""

    def log_prob(self, obs: Array, mask: Array, action: Array) -> Array: ...

    def update(self, rows: Batch, advantage: Array) -> None: ...

    def weights(self) -> Mapping[str, Array]:
        """Everything it has learned: this is what workers receive and checkpoints keep."""

    def load_weights(self, weights: Mapping[str, Array]) -> None: ...


class PlainPolicy(Policy):
    """One `RowPolicy` for all agents, which then sees an agent id, or one for each."""

    def __init__(self, model: Model, make: Callable[[int], RowPolicy], *, standardized: bool):
        super().__init__(model, None)
        agents = len(model.spec.agents)
        self.standardized = standardized
        self._standardize = numpy_standardizer(model.normalizer if standardized else None)
        self._ids = None if model.agent_ids is None else np.eye(agents, dtype=np.float32)
        size = model.spec.obs.vector_size + (0 if self._ids is None else agents)
        self.members = [make(size) for _ in range(1 if model.options.share_agents else agents)]

    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        inputs = self._inputs(obs)
        action, log_prob = np.empty(inputs.shape[:2], int), np.empty(inputs.shape[:2], np.float32)
        for member, own in self._shares():
            rows, mask, shape = _rows(inputs, own), _rows(obs.mask, own), action[own].shape
            chosen = np.asarray(member.act(rows, mask, rng))
            if not isinstance(member, SoftmaxPolicy):  # which is right by construction
                _check_actions(chosen, len(rows), self.action_spec.choices[0], mask)
            action[own] = chosen.reshape(shape)
            log_prob[own] = np.reshape(member.log_prob(rows, mask, chosen), shape)
        return action[..., None], log_prob

    def log_prob(self, batch: Batch) -> Array:
        """Of a batch's actions, under the present weights."""
        flat = batch.map(_merge_time)
        inputs, result = self._inputs(flat.obs), np.empty(flat.valid.shape, np.float32)
        for member, own in self._shares():
            action = flat.action[own].ravel()
            log_prob = member.log_prob(_rows(inputs, own), _rows(flat.obs.mask, own), action)
            result[own] = np.reshape(log_prob, result[own].shape)
        if np.isnan(result).any():
            raise RunError("The policy gave a log-probability of NaN. Check its features.")
        return result.reshape(batch.valid.shape)

    def update(self, batch: Batch, advantage: Array) -> None:
        """Hands each member its agents' valid rows."""
        flat, agents = batch.map(_merge_time), batch.valid.shape[-1]
        for name, column in flat.extras.items():
            if column.shape[1:2] != (agents,):  # an extra of the whole env is each agent's
                flat.extras[name] = column[:, None].repeat(agents, 1)
        flat.obs = Obs(self._inputs(flat.obs), mask=flat.obs.mask)
        flat.next_obs = Obs(self._inputs(flat.next_obs), mask=flat.next_obs.mask)
        flat.action = flat.action[..., 0]
        for member, own in self._shares():
            valid = flat.valid[own]
            if valid.any():
                member.update(flat[own][valid], _merge_time(advantage)[own][valid])
            if not all(np.isfinite(array).all() for array in member.weights().values()):
                raise RunError("The policy's weights became NaN or infinite. Check its features.")

    def weights(self) -> State:
        return {**super().weights(), "members": [_copied(m.weights()) for m in self.members]}

    def load_weights(self, weights: State) -> None:
        super().load_weights(weights)
        for member, own in zip(self.members, weights["members"], strict=True):
            member.load_weights(_copied(own))

    def _inputs(self, obs: Obs) -> Array:
        inputs = self._standardize(obs.local)
        return inputs if self._ids is None else with_agent_ids(inputs, self._ids)

    def _shares(self) -> Iterator[tuple[RowPolicy, Any]]:
        """Each member, with the index of its agents in a `[rows, N]` array."""
        for agent, member in enumerate(self.members):
            yield member, np.s_[:, agent : agent + 1] if len(self.members) > 1 else np.s_[:, :]


def _check_actions(chosen: Array, rows: int, actions: int, mask: Array) -> None:
    are_indices = chosen.shape == (rows,) and chosen.dtype.kind in "iu"
    if not (are_indices and chosen.min() >= 0 and chosen.max() < actions):
        raise RunError(
            f"algo.policy must return one integer from 0 to {actions - 1} for each of its {rows} "
            f"rows, and it returned {np.array2string(chosen, threshold=8)}."
        )
    if mask is not None and not pick(mask, chosen).all():
        raise RunError("algo.policy chose an action that the env's mask forbids.")


def _merge_time(array: Array) -> Array:
    return array.reshape(-1, *array.shape[2:])


def _rows(array: Array, own: Any) -> Array:
    return None if array is None else array[own].reshape(-1, array.shape[-1])


def _copied(weights: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.array(array) for name, array in weights.items()}

"""What every way of acting has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.core.batch import Array, Obs
from rlrun.core.distributions import Distribution, SquashedGaussian
from rlrun.core.errors import RunError
from rlrun.core.records import State
from rlrun.models.calling import ModelError
from rlrun.models.model import Model, Output
from rlrun.models.unmodified import overrides_nothing
from rlrun.policies.acting import FastPath, Translate, as_array, head_outputs, whole_output
from rlrun.policies.choices import Choices, Scores, StepwiseChoices
from rlrun.policies.sampling import Rng


class Choice(NamedTuple):
    action: Array  # [B, N, A]
    log_prob: Array  # [B, N], float32
    carry: Array  # [B, N, M] after this step, or None without memory


class Policy(ABC):
    """Chooses actions, in NumPy, from the values or probabilities that the model gives."""

    explores_by_features = False  # if so, exploring needs the model's whole output

    def __init__(self, model: Model, role: str | None) -> None:
        """`role` names the head that acts; with None the model is run only for its memory."""
        self.model, self.role = model, role
        self.action_spec = model.spec.action
        self.steps = 0  # of the run so far, for exploration that changes
        self.notes: State = {}  # by which other parts steer acting; they travel with the weights
        self._fast = FastPath(model, role)
        model.modes.refresh(model)

    def act(self, obs: Obs, carry: Array, rng: Rng) -> Choice:
        """Explores with `rng`, and is greedy without. Arrays lead with `[B, N]`."""
        if (self.explores_by_features and rng is not None) or not self._fast.applies():
            return self.act_on(self.output(obs, carry), obs, carry, rng)
        outputs, carry = self._fast(obs, carry)
        return Choice(*self.choose(self.model.scores(outputs), obs, rng), carry)

    def for_rollout(self, rows: int, envs: int, rng: Rng) -> Choices:
        """`act` on flat observations with no memory, for as long as the model stays as it is."""
        is_usual = self._keeps(Policy.act) and not self.explores_by_features
        if not (is_usual and (chain := self._fast.chain(envs))):
            return StepwiseChoices(lambda obs: self.act(obs, None, rng)[:2])
        choose, scores, run = self.choose, self.model.scores, chain.of_one_agent
        return self._choices(lambda x: scores(run(x)), rows, envs, rng) or StepwiseChoices(
            lambda obs: choose(scores(chain.run(obs.leaves[0])), obs, rng)
        )

    def output(self, obs: Obs, carry: Array, *, first: bool = False) -> Output:
        """The model's, for arrays as `act` takes them. Its tensors lead with `[1, B, N]`."""
        self._fast.applies()
        with torch.inference_mode():
            return whole_output(self.model, *self._fast.tensors(obs, carry), first)

    @torch.inference_mode()
    def act_on(self, output: Output, obs: Obs, carry: Array, rng: Rng) -> Choice:
        """Acting by its definition: from what calling the model gave."""
        dist: Any = output.dist
        if hasattr(dist, "draw"):  # the user's own distribution
            action = dist.mode() if rng is None else torch.as_tensor(dist.draw(rng))
            chosen = as_array(action), as_array(dist.log_prob(action.to(self.model.device)))
        elif any(overrides_nothing(type(dist), x) for x in (Distribution, SquashedGaussian)):
            chosen = self.choose(as_array(self.scores_in(output)), obs, rng)
        else:
            raise ModelError(
                f"The model gave a {type(dist).__name__} as its policy, and that has no way to "
                "act. Give it draw(rng), which samples an action for each row as mode() has them."
            )
        return Choice(*chosen, self._fast.advance(obs, carry))

    @abstractmethod
    def choose(self, outputs: Array, obs: Obs, rng: Rng) -> tuple[Array, Array]:
        """The action and its log-probability, from scores `[B, N, ...]`."""

    def scores_in(self, output: Output) -> Tensor:
        """What `choose` takes, found in the whole output, as `model.scores` gives it for a head."""
        raise NotImplementedError

    def greedy(self, obs: Obs, carry: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The greedy action and the next carry in tensor operations, led by `[1, B, N]`.

        This is what is exported. A class of the user's that changes how actions are chosen must
        define it too.
        """
        model = self.model
        with model.in_mode(False):
            if not model.is_unmodified():
                action = self.best_in(whole_output(model, obs, carry), obs)
                return action, head_outputs(model, None, obs, carry)[1]
            outputs, carry = head_outputs(model, self.role, obs, carry)
            assert outputs is not None
            return model.distribution(outputs, obs).mode(), carry

    def best_in(self, output: Output, obs: Obs) -> Tensor:
        assert output.dist is not None
        return output.dist.mode()

    def steer(self, name: str, value: float, *, usual: float) -> None:
        """A value that the algorithm has changed travels to the workers with the weights."""
        if value == usual:
            self.notes.pop(name, None)
        else:
            self.notes[name] = value

    def use_compiled(self, compiled: Callable[..., Any], translate: Translate) -> None:
        """Where acting needs torch, `translate` is tried, and `compiled` is `head_outputs`."""
        self._fast.compiled, self._fast.translate = compiled, translate

    def blank_carry(self, envs: int) -> Array:
        size, agents = self.model.carry_size, len(self.model.spec.agents)
        return np.zeros((envs, agents, size), np.float32) if size else None

    def weights(self) -> State:
        """A copy of the weights, as NumPy arrays. The model's state dict is under "model"."""
        tensors = self.model.state_dict()
        weights = {"model": {name: x.cpu().numpy().copy() for name, x in tensors.items()}}
        return weights | ({"notes": deepcopy(self.notes)} if self.notes else {})

    def load_weights(self, weights: State) -> None:
        """Loads weights in the form that `weights` returns.

        It skips any network of `model.extras` that this model lacks, since a worker or a loaded
        agent has no callbacks.
        """
        stored, own = weights.get("model", {}), self.model.state_dict()
        known = {name: x for name, x in stored.items() if name in own or name[:7] != "extras."}
        require_same_shapes(known, own, '["model"]')
        self.notes = dict(weights.get("notes", {}))
        for name, tensor in own.items():
            tensor.copy_(torch.asarray(stored[name], copy=True))

    def _choices(self, scores_of: Scores, rows: int, envs: int, rng: Rng) -> Choices | None:
        """A quicker way than `choose` at each step, if there is one."""
        return None

    def _keeps(self, method: Callable[..., Any]) -> bool:
        """Whether this policy has that very method, which the user may have replaced."""
        return getattr(getattr(self, method.__name__), "__func__", None) is method


def require_same_shapes(given: Mapping[str, Any], own: Mapping[str, Any], where: str) -> None:
    """Copying would broadcast a wrong shape, and pass over a mistyped name."""
    for name in {**own, **given}:
        shapes = [tuple(np.shape(x[name])) if name in x else "no entry" for x in (given, own)]
        if shapes[0] != shapes[1]:
            raise RunError(
                f"The weights to load have {shapes[0]} at {where}[{name!r}], and the policy has "
                f"{shapes[1]}. load_weights takes all that weights() gives, in the same shapes."
            )

"""What an algorithm is: a model, a policy, and a way to turn a batch into gradient steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rlrun.core.batch import Batch
from rlrun.core.records import State, Update
from rlrun.core.schedule import Schedule
from rlrun.core.spec import EnvSpec
from rlrun.models.model import Model
from rlrun.models.options import ModelOptions
from rlrun.policies.policy import Policy

# The scheduled values: floats, or tensors when compiled, so that moving them recompiles nothing.
Now = Mapping[str, Any]


@dataclass(frozen=True)
class Setup:
    """What every algorithm is given besides its own hyperparameters."""

    spec: EnvSpec
    model: ModelOptions
    lr: Schedule
    rng: np.random.Generator
    device: torch.device


@dataclass
class Loss:
    terms: dict[str, Tensor]  # weighted scalars, which the update step adds up
    update: Update
    metrics: dict[str, Tensor] = field(default_factory=dict)


LossFunction = Callable[[Batch, Now], Loss]


class GradientStep(Protocol):
    latest: dict[str, float]  # the metrics of the last step

    def __call__(self, loss: LossFunction, batch: Batch) -> Update: ...


class Algorithm(ABC):
    model: Model
    policy: Policy
    target: Model | None = None

    def __init__(self, setup: Setup, **schedules: Schedule) -> None:
        self.rng, self.device = setup.rng, setup.device
        self.schedules = schedules
        self.now: dict[str, float] = {}
        self.updates = 0  # calls of `learn` so far
        self.advance(0)

    @abstractmethod
    def learn(self, batch: Batch, step: GradientStep) -> Update:
        """Takes any number of gradient steps on a batch of tensors."""

    def advance(self, steps: int) -> None:
        """Moves the schedules to this many env steps."""
        self.steps = steps
        for name, schedule in self.schedules.items():
            self.now[name] = schedule(steps)

    def tables(self) -> dict[str, dict[str, Sequence[Any]]]:
        """Tables to log when the run ends, by name."""
        return {}

    def as_tensor(self, array: Any) -> Tensor:
        """For noise: it is drawn from `rng` outside the loss, so that the loss stays pure."""
        return torch.from_numpy(array.astype(np.float32, copy=False)).to(self.device)

    def state_dict(self) -> State:
        """Everything but the policy's weights, which include the model's."""
        target = None if self.target is None else self.target.state_dict()
        return {"rng": self.rng.bit_generator.state, "updates": self.updates, "target": target}

    def load_state_dict(self, state: State) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.updates = state["updates"]
        if self.target is not None:
            self.target.load_state_dict({k: torch.tensor(x) for k, x in state["target"].items()})

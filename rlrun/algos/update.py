"""The one gradient step: it adds the callbacks' terms, differentiates, clips, steps and checks."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlrun.algos.algorithm import Algorithm, LossFunction, Now
from rlrun.algos.compiled import Compiled
from rlrun.algos.optimizer import Gradients, Optimizer
from rlrun.core.batch import Array, Batch
from rlrun.core.errors import RunError
from rlrun.core.records import Update

AddTerms = Callable[[Batch, dict[str, Tensor]], dict[str, Any]]


class _Result(NamedTuple):
    update: Update
    names: list[str]
    numbers: Tensor  # one vector, so that reading them all costs one transfer
    stepped: list[str]


class UpdateStep:
    def __init__(
        self,
        algorithm: Algorithm,
        optimizer: Optimizer,
        report: Callable[[Mapping[str, float]], None],
        add_terms: Sequence[AddTerms] | AddTerms | None = None,
    ) -> None:
        self.algorithm, self.optimizer = algorithm, optimizer
        self.report = report
        self.add_terms = [add_terms] if callable(add_terms) else list(add_terms or [])
        self.compiled: Compiled[_Result] | None = None
        self.latest: dict[str, float] = {}
        self.is_last_round = False  # whose shorter batch is not worth compiling for

    def compile(self) -> None:
        self.compiled = Compiled(self._step)

    def seconds_compiling(self) -> float:
        """Since the last call."""
        if self.compiled is None:
            return 0.0
        seconds, self.compiled.seconds = self.compiled.seconds, 0.0
        return seconds

    def __call__(self, loss: LossFunction, batch: Batch) -> Update:
        now = {**self.algorithm.now, **self.optimizer.rates(self.algorithm.steps)}
        if self.compiled is not None and self.compiled.takes(loss, batch, not self.is_last_round):
            result = self.compiled(loss, batch, now)
        else:
            result = self._step(loss, batch, now)
        self.optimizer.count(result.stepped)
        self._check_and_report(result.names, result.numbers)
        return result.update

    @torch.no_grad()
    def apply(self, arrays: Mapping[str, Array]) -> None:
        """Steps along a gradient that a worker computed."""
        optimizer = self.optimizer
        gradients = {name: optimizer.from_flat(name, torch.tensor(x)) for name, x in arrays.items()}
        norms = optimizer.step(gradients, optimizer.rates(self.algorithm.steps))
        optimizer.count(list(gradients))
        self._check_and_report(
            [f"grad_norm/{name}" for name in norms], torch.stack([*norms.values()])
        )

    def _step(self, loss_function: LossFunction, batch: Batch, now: Now) -> _Result:
        loss = loss_function(batch, now)
        loss.weigh()
        for add_terms in self.add_terms:
            loss.terms = add_terms(batch, loss.terms)
            loss.weigh()
        terms = loss.terms
        first, *rest = terms.values()
        gradients = self.optimizer.differentiate(sum(rest, first))
        with torch.no_grad():
            norms = self._use(gradients, now)
            numbers = torch.stack([*terms.values(), *norms.values(), *loss.metrics.values()])
        names = [f"loss/{name}" for name in terms] + [f"grad_norm/{name}" for name in norms]
        return _Result(loss.update, names + list(loss.metrics), numbers, list(gradients))

    def _use(self, gradients: Gradients, now: Now) -> dict[str, Tensor]:
        return self.optimizer.step(gradients, now)

    def _check_and_report(self, names: list[str], numbers: Tensor) -> None:
        self.latest = dict(zip(names, numbers.tolist(), strict=True))
        if not math.isfinite(sum(self.latest.values())):
            name, value = next(item for item in self.latest.items() if not math.isfinite(item[1]))
            raise RunError(f"{name} is {value}. Try a lower algo.lr, or model.normalize=true.")
        self.report(self.latest)


class GradientOnly(UpdateStep):
    """An A3C worker's step: it keeps the gradient for the learner, and moves nothing."""

    arrays: dict[str, Array]

    def _use(self, gradients: Gradients, now: Now) -> dict[str, Tensor]:
        self.arrays = {name: flat.numpy() for name, (flat,) in gradients.items()}
        return {}

"""The one gradient step: it adds the callbacks' terms, differentiates, clips, steps and checks."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlrun.core.batch import Batch
from rlrun.core.errors import RunError
from rlrun.core.metrics import Metrics
from rlrun.core.records import State, Update
from rlrun.learning.algorithm import Algorithm, LossFunction, Now
from rlrun.learning.compiled import Compiled, CompiledStep, NotCompilable
from rlrun.learning.compiled_acting import CompiledActing, TranslatedChain
from rlrun.learning.optimizer import Gradients, Optimizer, Rates, unoptimized

log = logging.getLogger("rlrun")
AddTerms = Callable[[Batch, dict[str, Any]], dict[str, Any]]


class _Result(NamedTuple):
    update: Update
    names: list[str]
    numbers: Tensor  # one vector, so that reading them all costs one transfer
    reached: dict[str, tuple[bool, ...]]  # for each network that stepped


class UpdateStep:
    def __init__(
        self,
        algorithm: Algorithm,
        optimizer: Optimizer,
        metrics: Metrics,
        add_terms: Sequence[AddTerms] = (),
    ) -> None:
        self.algorithm, self.optimizer = algorithm, optimizer
        self.metrics, self.add_terms = metrics, add_terms
        self.owners: list[object] = [algorithm]  # of the networks that the loss may depend on
        self._has_begun = False
        self.compiled: CompiledStep | None = None
        self.count = 0  # gradient steps so far
        self.is_last_round = False  # whose shorter batch is not worth compiling for
        self.reads_at_once = algorithm.device.type == "cpu"  # reading a number waits for a GPU
        self._unread: list[tuple[list[str], Tensor]] = []
        self._latest: dict[str, float] = {}
        self._graphs: dict[str, Compiled] = {}

    def compile(self) -> None:
        self.compiled = self._graphs["step"] = CompiledStep(self._step, self.algorithm.model)

    def compile_acting(self, envs: int) -> None:
        acting = self._graphs["acting"] = CompiledActing(envs)
        chain = self._graphs["chain"] = TranslatedChain(envs)
        self.algorithm.policy.use_compiled(acting, chain)

    def __call__(self, loss: LossFunction, batch: Batch) -> Update:
        if not self._has_begun:  # by now the callbacks have made and added their networks
            self._has_begun, known = True, self.optimizer.parameters
            self.optimizer.left_out = [x for one in self.owners for x in unoptimized(one, known)]
        self.optimizer.follow_freezing()
        now, rates = self.algorithm.now, self.optimizer.rates(self.algorithm.steps)
        if self.compiled is not None and self.compiled.takes(batch, not self.is_last_round):
            result = self._compiled_step(self.compiled, loss, batch, now, rates)
        else:
            result = self._step(loss, batch, now, rates)
        self._finish(result.reached, result.names, result.numbers)
        return result.update

    @torch.no_grad()
    def descend(self, gradients: Gradients) -> None:
        """Steps along gradients that were computed elsewhere."""
        self.optimizer.follow_freezing()
        norms = self.optimizer.step(gradients, self.optimizer.rates(self.algorithm.steps))
        if norms:
            names = [f"grad_norm/{name}" for name in norms]
            self._finish(_reached(gradients), names, torch.stack([*norms.values()]))

    def apply(self, gradients: Gradients, rates: Rates) -> dict[str, Tensor]:
        """Returns the norms, by name. A network that is taken out of `gradients` has not moved."""
        return self.optimizer.step(gradients, rates)

    @property
    def latest(self) -> dict[str, float]:
        self.read()
        return self._latest

    def log(self, metrics: Mapping[str, Any]) -> None:
        self.metrics.add_unchecked(metrics)

    def read(self) -> None:
        """Checks and logs the steps that a GPU was left to run."""
        unread, self._unread = self._unread, []
        if unread:
            numbers = iter(torch.cat([vector for _, vector in unread]).tolist())
            for names, _ in unread:
                self._check_and_log(names, numbers)

    def seconds_compiling(self) -> dict[str, float]:
        """Since the last call: for the `step`, and under other names for acting."""
        return {name: graphs.seconds_compiling() for name, graphs in self._graphs.items()}

    def state_dict(self) -> State:
        return {"count": self.count} | {name: x.state_dict() for name, x in self._graphs.items()}

    def load_state_dict(self, state: State) -> None:
        self.count = state["count"]
        for name in self._graphs.keys() & state.keys():
            self._graphs[name].load_state_dict(state[name])

    def _step(self, loss_function: LossFunction, batch: Batch, now: Now, rates: Rates) -> _Result:
        loss = loss_function(batch, now)
        loss.weigh()
        for add_terms in self.add_terms:
            loss.terms = add_terms(batch, loss.terms)
            loss.weigh()
        first, *rest = terms = _scalars(loss.terms, batch)
        gradients = self.optimizer.differentiate(sum(rest, first))
        with torch.no_grad():
            # Before the step, as one of them may be a view of a parameter.
            numbers = torch.stack([*terms, *_scalars(loss.metrics, batch)])
            if norms := self.apply(gradients, rates):
                numbers = torch.cat([numbers, torch.stack([*norms.values()])])
        names = [*(f"loss/{x}" for x in loss.terms), *loss.metrics]
        names += [f"grad_norm/{name}" for name in norms]
        return _Result(loss.update, names, numbers, _reached(gradients))

    def _compiled_step(
        self, compiled: CompiledStep, loss: LossFunction, batch: Batch, now: Now, rates: Rates
    ) -> _Result:
        self.metrics.held = held = list[tuple[Any, Any]]()
        try:
            result: _Result = compiled(loss, batch, now, rates, self.optimizer.is_trained)
        except NotCompilable as reason:
            self.compiled = self.metrics.held = None
            result = self._step(loss, batch, now, rates)  # a true fault is raised here, as it is
            log.warning(f"The update step runs uncompiled, because {reason}")
        finally:
            self.metrics.held = None
        for name, value in held:
            self.metrics.add_unchecked({name: value})
        return result

    def _finish(
        self, reached: Mapping[str, Sequence[bool]], names: list[str], numbers: Tensor
    ) -> None:
        self.optimizer.finish(reached)
        self.count += 1
        if self.reads_at_once:
            self._check_and_log(names, numbers.tolist())
        else:
            self._unread.append((names, numbers))

    def _check_and_log(self, names: list[str], numbers: Iterable[float]) -> None:
        self._latest = latest = dict(zip(names, numbers, strict=False))
        if not math.isfinite(sum(latest.values())):
            name, value = next(item for item in latest.items() if not math.isfinite(item[1]))
            raise RunError(f"{name} is {value}. Try a lower algo.lr, or model.normalize=true.")
        self.metrics.add(latest)


def _reached(gradients: Gradients) -> dict[str, tuple[bool, ...]]:
    return {name: gradient.reached for name, gradient in gradients.items()}


def _scalars(named: Mapping[str, Any], batch: Batch) -> list[Tensor]:
    scalars = []
    for name, value in named.items():
        if not isinstance(value, Tensor):
            value = value * torch.ones((), device=batch.valid.device)
        if value.numel() != 1:
            raise RunError(
                f"The loss gave {name!r} the shape {tuple(value.shape)}. A term or a metric is one "
                "number: take its RowMean(batch)."
            )
        scalars.append(value.reshape(()) if value.ndim else value)
    return scalars

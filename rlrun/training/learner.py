"""Runs an algorithm on NumPy batches, and keeps its running statistics."""

import logging
from collections import deque

import numpy as np
from torch import nn

from rlrun.algos.algorithm import Algorithm
from rlrun.algos.update import UpdateStep
from rlrun.core.batch import Array, Batch
from rlrun.core.records import Gradient, State, Update
from rlrun.models.encoder import Encoder
from rlrun.training.transfer import to_tensors
from rlrun.training.value_scaling import ValueScaling

log = logging.getLogger("rlrun")
_LARGE = 50  # an input that saturates a newly made layer
_RECENT_BATCHES = 16  # that explained variance is measured on


class Learner:
    def __init__(self, algorithm: Algorithm, step: UpdateStep, scaling: ValueScaling | None):
        self.algorithm, self.step, self.scaling = algorithm, step, scaling
        model = algorithm.model
        encoders = [module for module in model.modules() if isinstance(module, Encoder)]
        # Only the user's own trunk can have dropout or batch statistics to switch on.
        self._users_modules = nn.ModuleList(encoders) if model.options.trunk else None
        self._recent: deque[tuple[Update, Array]] = deque(maxlen=_RECENT_BATCHES)
        self._has_seen_data = False

    def learn(self, batch: Batch, gradient: Gradient | None = None) -> Update:
        """With `gradient`, a worker has already done all but the step."""
        if gradient is None:
            update = self._run_algorithm(batch)
        else:
            self.step.apply(gradient.arrays)
            update = gradient.update
        self.algorithm.updates += 1
        self._recent.append((update, self.algorithm.critic_rows(batch)))
        return update

    def observe(self, fresh: Batch, envs: list[int]) -> None:
        """Updates the running statistics. It comes after learning, which must use the old ones."""
        model = self.algorithm.model
        if model.options.normalize:
            model.observe(to_tensors(fresh, self.algorithm.device))
        elif not self._has_seen_data:
            _warn_if_large(fresh.obs.vector if model.spec.obs.images else fresh.obs.local)
        self._has_seen_data = True
        if self.scaling is not None:
            self.scaling.observe(fresh, self._recent[-1][0], envs)

    def metrics(self) -> dict[str, float]:
        """Of the latest batches since the last call."""
        metrics = {f"schedule/{name}": value for name, value in self.algorithm.now.items()}
        recent = [np.stack([u.value[valid], u.target[valid]]) for u, valid in self._recent]
        self._recent.clear()
        if recent:
            value, target = np.concatenate(recent, 1).astype(np.float64)
            if len(target) and target.var() > 0:
                metrics["value/explained_variance"] = 1 - (target - value).var() / target.var()
        return metrics

    def state_dict(self) -> State:
        return {
            "algorithm": self.algorithm.state_dict(),
            "optimizer": self.step.optimizer.state_dict(),
            "scaling": None if self.scaling is None else self.scaling.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.algorithm.load_state_dict(state["algorithm"])
        self.step.optimizer.load_state_dict(state["optimizer"])
        if self.scaling is not None:
            self.scaling.load_state_dict(state["scaling"])

    def _run_algorithm(self, batch: Batch) -> Update:
        if self._users_modules is not None:
            self._users_modules.train()
        update = self.algorithm.learn(to_tensors(batch, self.algorithm.device), self.step)
        if self._users_modules is not None:
            self._users_modules.eval()
        columns = (update.value, update.target, update.advantage)
        return Update(*[x.numpy(force=x.requires_grad or not x.is_cpu) for x in columns])


def _warn_if_large(vectors: Array) -> None:
    if vectors is not None and (largest := np.abs(vectors).max()) > _LARGE:
        log.warning(
            f"Observations reach {largest:g}, and networks learn poorly from inputs so large. "
            "Try model.normalize=true."
        )

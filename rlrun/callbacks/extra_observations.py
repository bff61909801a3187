"""`callbacks=[extra_observations]`: a loss on observations that the env need never show."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrun.callbacks.callback import Callback
from rlrun.callbacks.fixed_observations import KEY, FixedObservations
from rlrun.callbacks.run import Run
from rlrun.core.batch import Array, Batch
from rlrun.core.errors import Refusal
from rlrun.core.imports import resolve


class ExtraObservations(Callback):
    """Each sequence runs from a blank memory, under the normaliser's current statistics."""

    def __init__(
        self,
        *,
        observations: Any,
        states: Any,
        actions: Any,
        values: Any,
        loss: str | None,
        weight: float,
    ) -> None:
        self.given = {"actions": actions, "values": values}
        self.observations, self.states, self.weight = observations, states, weight
        self.loss = None if loss is None else resolve(loss, f"{KEY}.loss")
        self.targets: dict[str, tuple[Tensor, Tensor]] = {}  # each with the steps that have one

    def on_setup(self, run: Run) -> None:
        def tensor(array: Array) -> Tensor:
            return torch.as_tensor(np.array(array), device=run.model.device)

        def action(given: Any) -> Array:
            return np.array([layout.encode(given) for layout in run.codec.action_layouts])

        def value(given: Any) -> Array:
            if not np.isfinite(number := np.asarray(given, np.float32).item()):
                raise ValueError(f"{given} is not a finite number.")
            return np.full(len(run.spec.agents), number, np.float32)

        fixed = FixedObservations(self.observations, self.states, run.codec)
        self.obs = fixed.obs.map(tensor)
        for name, encode in (("actions", action), ("values", value)):
            if self.given[name] is not None:
                targets, present = fixed.targets(self.given[name], name, encode)
                self.targets[name] = tensor(targets), tensor(present)

        with torch.no_grad():
            output = run.model(self.obs)
        if "actions" in self.targets and output.dist is None:
            raise Refusal(
                "algo=impala_softmax has no neural policy for callbacks=[extra_observations] to "
                f"teach actions to. Use algo=impala, or set {KEY}.actions=null and give values."
            )
        if "values" in self.targets and output.value is None:
            raise Refusal(
                f"critic=central needs the global state to give values for {KEY}. "
                f"Set {KEY}.states, or use critic=local."
            )

    def on_loss(self, run: Run, batch: Batch, losses: dict[str, Tensor]) -> dict[str, Tensor]:
        output, terms = run.model(self.obs), {}
        if "actions" in self.targets:
            actions, present = self.targets["actions"]
            terms["extra_actions"] = -output.dist.log_prob(actions)[present].mean()
        if "values" in self.targets:
            values, present = self.targets["values"]
            terms["extra_values"] = (output.value - values)[present].square().mean()
        if self.loss is not None:
            terms["extra"] = self.loss(output)
        return {name: self.weight * term for name, term in terms.items()}

"""`callbacks=[grad_flow]`: which loss term moves which part of the model."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.callbacks.callback import Callback
from rlrun.callbacks.run import Run
from rlrun.core.batch import Batch
from rlrun.core.keys import Count
from rlrun.core.records import State


class GradFlow(Callback):
    """Logs `grad/<term>/<group>` before clipping, and draws their means over the run."""

    order = 100  # after the callbacks that add terms, so that it sees theirs

    def __init__(self, *, every: Count) -> None:
        self.every = every
        self.calls: dict[str, int] = {}  # by set of terms: TD3's actor is not in every step

    def on_loss(self, run: Run, batch: Batch, losses: dict[str, Tensor]) -> None:
        kind = ",".join(losses)
        calls = self.calls.get(kind, 0)
        self.calls[kind] = calls + 1
        if calls % self.every:
            return
        for group, parameters in _groups(run).items():
            gradients = {name: _gradient(term, parameters) for name, term in losses.items()}
            run.log({f"grad/{name}/{group}": x.norm() for name, x in gradients.items()})
            if group == "shared" and {"policy", "value"} <= gradients.keys():
                policy, value = gradients["policy"].double(), gradients["value"].double()
                lengths = (policy.norm() * value.norm()).clamp(min=1e-30)
                run.log({"grad/cosine": policy @ value / lengths})

    def on_run_end(self, run: Run) -> None:
        norms: dict[str, dict[str, float]] = {}
        for name, points in run.history().items():
            term, _, group = name.removeprefix("grad/").rpartition("/")
            if name.startswith("grad/") and term and group in _groups(run):
                norms.setdefault(term, {})[group] = float(np.mean([value for _, value in points]))
        if norms:
            _draw_heat_map(norms, run.dir / "grad_flow.png")
            run.log_artifact(run.dir / "grad_flow.png")

    def state_dict(self) -> State:
        return {"calls": self.calls}

    def load_state_dict(self, state: State) -> None:
        self.calls = state["calls"]


def _groups(run: Run) -> dict[str, list[nn.Parameter]]:
    """Each network, those that an algorithm or a callback has added too."""
    added = {name: list(network.parameters()) for name, network in run.model.extras.items()}
    return run.model.parameters_by_role() | added


def _gradient(term: Tensor, parameters: list[nn.Parameter]) -> Tensor:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    if not (trained and term.requires_grad):
        return torch.zeros(1, device=term.device).expand(sum(x.numel() for x in trained))
    parts = torch.autograd.grad(term, trained, retain_graph=True, materialize_grads=True)
    return torch.cat([part.reshape(-1) for part in parts])


def _draw_heat_map(norms: dict[str, dict[str, float]], path: Path) -> None:
    from matplotlib.colors import LogNorm  # slow to import, and workers never draw
    from matplotlib.figure import Figure

    groups = sorted({group for row in norms.values() for group in row})
    cells = np.array([[row.get(group, 0.0) for group in groups] for row in norms.values()])
    top = cells.max() or 1.0
    figure = Figure(figsize=(2.2 + 1.3 * len(groups), 1.2 + 0.6 * len(norms)), layout="constrained")
    axes = figure.subplots()
    scale = LogNorm(top / 1e4, top, clip=True)
    axes.imshow(np.ma.masked_equal(cells, 0), cmap="Blues", norm=scale, aspect="auto")
    for (row, column), value in np.ndenumerate(cells):
        colour = "white" if value > top / 30 else "black"
        axes.text(column, row, f"{value:.3g}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(groups)), groups, parse_math=False)
    axes.set_yticks(range(len(norms)), list(norms), parse_math=False)
    axes.set(xlabel="parameters", ylabel="loss term", title="Mean gradient norm")
    figure.savefig(path, dpi=120)

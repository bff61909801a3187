"""What SAC's and TD3's critics share."""

from torch import Tensor

from rlrun.algos.algorithm import Loss
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.records import Update


def critic_loss(q: Tensor, target: Tensor, mean: RowMean) -> Loss:
    """The squared error of every critic in `q`, `[T, B, N, critics]`, against one target."""
    error = (q - target.unsqueeze(-1)).square().mean(-1)
    value = q.detach().mean(-1)
    return Loss({"value": mean(error)}, Update(value, target, target - value))


def still_alive(batch: Batch) -> Tensor:
    """The agents whose next action a central critic should see."""
    alive: Tensor = batch.valid & ~batch.terminated
    return alive

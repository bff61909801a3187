"""What a copy of the release's A2C or IMPALA `loss` calls."""

from typing import Any

from torch import Tensor

from rlrun.algos.loss import Loss, Weighted
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.distributions import Distribution
from rlrun.core.records import Update
from rlrun.models.actor_critic import ActorCritic


def actor_critic_loss(
    model: ActorCritic,
    batch: Batch,
    update: Update,
    *,
    log_prob: Tensor,
    dist: Distribution,
    value: Tensor,
    vf_coef: float,
    entropy_coef: Any,
    normalize_advantages: bool,
) -> Loss:
    mean = RowMean(batch)
    scaled = mean.standardize if normalize_advantages else model.in_critic_units
    entropy = mean(dist.entropy())
    terms = {
        "policy": mean(log_prob * -scaled(update.advantage)),
        "value": Weighted(mean(model.in_critic_units(value - update.target).square()), vf_coef),
        "entropy": Weighted(-entropy, entropy_coef),
    }
    return Loss(terms, update, {"policy/entropy": entropy})

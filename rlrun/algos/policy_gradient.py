"""The three terms that A2C and IMPALA share. They differ only in their targets."""

from typing import Any

from torch import Tensor

from rlrun.algos.algorithm import Loss
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.records import Update
from rlrun.models.actor_critic import ActorCritic


def actor_critic_loss(
    model: ActorCritic,
    batch: Batch,
    update: Update,
    *,
    log_prob: Tensor,
    entropy: Tensor,
    value: Tensor,
    vf_coef: float,
    entropy_coef: Any,
    normalize_advantages: bool,
) -> Loss:
    mean = RowMean(batch)
    scaled = mean.standardize if normalize_advantages else model.in_critic_units
    mean_entropy = mean(entropy)
    terms = {
        "policy": mean(log_prob * -scaled(update.advantage)),
        "value": vf_coef * mean(model.in_critic_units(value - update.target).square()),
        "entropy": -entropy_coef * mean_entropy,
    }
    return Loss(terms, update, {"policy/entropy": mean_entropy})

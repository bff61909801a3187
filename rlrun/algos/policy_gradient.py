"""What the policy-gradient losses share. A2C and IMPALA differ only in their targets."""

from typing import Any

import torch
from torch import Tensor

from rlrun.algos.algorithm import Loss
from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.distributions import Distribution
from rlrun.core.records import Update
from rlrun.models.actor_critic import ActorCritic


def gradient_if_weighted(weight: Any) -> torch.set_grad_enabled:
    """A term whose weight is 0 is only reported, and differentiating it would be wasted."""
    return torch.set_grad_enabled(isinstance(weight, Tensor) or weight != 0)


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
    with gradient_if_weighted(entropy_coef):
        entropy = mean(dist.entropy())
    terms = {
        "policy": mean(log_prob * -scaled(update.advantage)),
        "value": vf_coef * mean(model.in_critic_units(value - update.target).square()),
        "entropy": -entropy_coef * entropy,
    }
    return Loss(terms, update, {"policy/entropy": entropy})

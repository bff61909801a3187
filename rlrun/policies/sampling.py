"""Drawing actions in NumPy. Without `rng`, each function gives the most likely action."""

from functools import lru_cache
from math import log, prod

import numpy as np

from rlrun.core.batch import Array
from rlrun.core.distributions import ILLEGAL, LOG_SQRT_2PI
from rlrun.core.spec import ActionSpec

Rng = np.random.Generator | None


def mask_illegal(scores: Array, mask: Array) -> Array:
    return scores if mask is None else np.where(mask, scores, -np.inf)


def log_softmax(logits: Array, mask: Array) -> Array:
    if mask is not None:
        logits = np.where(mask, logits, ILLEGAL)
    shifted = logits - np.maximum.reduce(logits, -1, keepdims=True)
    return shifted - np.log(np.add.reduce(np.exp(shifted), -1, keepdims=True))


def pick(values: Array, index: Array) -> Array:
    """`values[..., index]`, row by row."""
    return values.take(index + _row_starts(values.shape))


@lru_cache(maxsize=16)
def _row_starts(shape: tuple[int, ...]) -> Array:
    return np.arange(0, prod(shape), shape[-1]).reshape(shape[:-1])


def categorical(logits: Array, mask: Array, rng: Rng) -> tuple[Array, Array]:
    """By the Gumbel-max trick."""
    log_probs = log_softmax(logits, mask)
    scores = (
        log_probs if rng is None else mask_illegal(logits, mask) + rng.gumbel(size=logits.shape)
    )
    index = scores.argmax(-1)
    return index, pick(log_probs, index)


def epsilon_greedy(values: Array, mask: Array, epsilon: float, rng: Rng) -> tuple[Array, Array]:
    if rng is None:
        return mask_illegal(values, mask).argmax(-1), np.zeros(values.shape[:-1], np.float32)
    draws = rng.random(values.shape[:-1])
    if mask is not None or min(draws.flat) < epsilon:
        return explored(values, mask, epsilon, draws, rng)
    log_prob = np.empty(draws.shape, np.float32)  # the common case, kept cheap
    log_prob.fill(log(1 - epsilon + epsilon / values.shape[-1]))
    return values.argmax(-1), log_prob


def explored(
    values: Array, mask: Array, epsilon: float, draws: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The best action, or any legal one where a uniform draw is below `epsilon`."""
    best = mask_illegal(values, mask).argmax(-1)
    at_random = mask_illegal(rng.random(values.shape), mask).argmax(-1)
    action = np.where(draws < epsilon, at_random, best)
    legal = values.shape[-1] if mask is None else mask.sum(-1)
    return action, np.log((1 - epsilon) * (action == best) + epsilon / legal).astype(np.float32)


def gaussian(mean: Array, log_std: Array, rng: Rng, noise: Array = None) -> tuple[Array, Array]:
    """A sample, and the log-density of each of its values. `noise` stands in for a draw."""
    if rng is None:
        noise = np.zeros_like(mean)
    elif noise is None:
        noise = rng.standard_normal(mean.shape, np.float32)
    return mean + np.exp(log_std) * noise, -0.5 * noise * noise - log_std - LOG_SQRT_2PI


def sum_used(spec: ActionSpec, values: Array) -> Array:
    return (values if spec.used is None else np.where(spec.used, values, 0)).sum(-1)


def compose(
    spec: ActionSpec, logits: Array, mask: Array, rng: Rng, continuous: tuple[Array, Array] | None
) -> tuple[Array, Array]:
    """Draws each categorical part, and joins the continuous values and log-densities to them."""
    if continuous is None and len(spec.choices) == 1:
        index, log_prob = categorical(logits, mask, rng)
        return index[..., None], log_prob
    parts, log_probs, start = [], [], 0
    for options in spec.choices:
        part = np.s_[..., start : start + options]
        index, log_prob = categorical(logits[part], None if mask is None else mask[part], rng)
        parts.append(index[..., None])
        log_probs.append(log_prob)
        start += options
    if continuous is None:
        return np.concatenate(parts, -1), sum(log_probs)
    values, log_densities = continuous
    action = np.concatenate([*parts, values], -1, dtype=np.float32)
    return action, sum(log_probs, sum_used(spec, log_densities))


def uniform(
    spec: ActionSpec, lead: tuple[int, ...], mask: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Any legal action, all equally likely."""
    continuous = None
    if spec.continuous:
        values = rng.uniform(-1, 1, (*lead, spec.continuous))
        continuous = values, np.full(values.shape, np.log(0.5), np.float32)
    return compose(spec, np.zeros((*lead, sum(spec.choices)), np.float32), mask, rng, continuous)

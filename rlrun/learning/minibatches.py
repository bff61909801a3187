"""Shuffles a rollout into minibatches."""

from collections.abc import Iterator
from operator import methodcaller

import numpy as np
import torch
from torch import Tensor

from rlrun.core.batch import Batch


def minibatches(batch: Batch, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Every row once, about `size` env steps at a time. The last minibatch may be smaller.

    Rows with memory stay in order, in runs as long as the rollout or `size` allows.
    """
    steps, envs = batch.valid.shape[:2]
    length = 1 if batch.carry is None else min(steps, size)
    start, env = np.divmod(rng.permutation(-(-steps // length) * envs), envs)
    time = start * length + np.arange(length)[:, None]
    rows, is_padding = np.minimum(time, steps - 1) * envs + env, time >= steps
    flat, device, width = batch.map(_in_one_row), batch.valid.device, size // length
    for first in range(0, len(start), width):
        own = np.s_[:, first : first + width]
        index = torch.from_numpy(rows[own].ravel()).to(device, non_blocking=True)
        minibatch = flat.map(methodcaller("index_select", 1, index))
        if length > 1:
            minibatch = minibatch.map(lambda x: x.view(length, -1, *x.shape[2:]))
        if steps % length:
            padding = torch.from_numpy(is_padding[own]).to(device, non_blocking=True)
            minibatch.valid = minibatch.valid & ~padding[..., None]
        yield minibatch


def _in_one_row(x: Tensor) -> Tensor:
    return x.reshape(1, x.shape[0] * x.shape[1], *x.shape[2:])

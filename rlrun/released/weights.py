"""Weights as format 1 stored them."""

from torch import nn

from rlrun.core.batch import Array


def reordered(module: nn.Module, flat: Array) -> Array:
    """One number for each trained weight of the module, from the stored order to today's."""
    return flat

"""A choice between left and right, as whichever kind of action the algorithm can take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space


def answer_space(actions: Sequence[str]) -> Space[Any]:
    """A list that ends in `continuous` prefers a Box."""
    is_discrete = "discrete" in actions and actions[-1] != "continuous"
    return Discrete(2) if is_discrete else Box(-1, 1, (1,), np.float32)


def agreement(space: Space[Any], action: Any, side: float) -> float:
    """1 for the wanted side (-1 or 1), and -1 for the other. A Box is sure from 0.5 outwards."""
    if isinstance(space, Discrete):
        return side if action else -side
    return max(-1.0, min(1.0, 2 * float(action[0]) * side))

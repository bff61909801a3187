"""Keeps a policy from trying a failed action again while the observation is unchanged."""

from dataclasses import replace

import numpy as np

from rlrun.core.batch import Array, Obs


def unchanged(before: Obs, after: Obs) -> Array:
    """`[B]`: whether each env's agent sees exactly what it saw."""
    same = (before.local == after.local).reshape(len(before.local), -1).all(-1)
    if before.vector is not None:
        same &= (before.vector == after.vector).reshape(len(same), -1).all(-1)
    return same


class FailedActions:
    """For B envs of one agent with Discrete actions."""

    def __init__(self, envs: int, actions: int) -> None:
        self.untried = np.ones((envs, 1, actions), bool)

    def record(self, action: Array, stuck: Array) -> None:
        """Bans the action where it failed and changed nothing, and lifts all bans elsewhere."""
        self.untried[np.arange(len(stuck)), 0, action.ravel()] = False
        self.untried[~stuck] = True

    def restrict(self, obs: Obs) -> Obs:
        """`obs` with the failed actions masked. Once all have failed, all may be tried again."""
        legal = self.untried if obs.mask is None else self.untried & obs.mask
        self.untried[~legal.any(-1)] = True
        mask = self.untried.copy() if obs.mask is None else self.untried & obs.mask
        return replace(obs, mask=mask)

"""A rollout's steps of plain envs, written straight into the arrays of its batch.

Envs are plain if each is a Gymnasium env whose observation is one Box, with no mask, global state
or info keys. Their usual step needs none of the objects that `LocalPool.step` builds. Whatever is
unusual, such as the end of an episode or a fault, goes to the code that `step` uses.
"""

import numpy as np

from rlrun.core.batch import Array, Batch, Obs
from rlrun.core.interfaces import Envs
from rlrun.core.records import Episode, Step
from rlrun.envs.drivers.driver import ALL
from rlrun.envs.drivers.single import GymnasiumDriver
from rlrun.envs.pools.local import LocalPool
from rlrun.envs.pools.reader import EnvFault


def plain_segment(envs: Envs, rows: int) -> "PlainSegment | None":
    if type(envs) is LocalPool and envs.is_plain():
        return PlainSegment(envs, rows)
    return None


class PlainSegment:
    """The pool's own `obs`, `first` and log of actions stand still until `finish`."""

    def __init__(self, pool: LocalPool, rows: int) -> None:
        assert isinstance(pool.driver, GymnasiumDriver)
        self._pool, self._driver = pool, pool.driver
        now = pool.obs.leaves[0]
        self.seen = now[:, 0]  # what the first action answers, with no agent axis
        self.events: list[Step | Episode] = []
        self._obs = np.empty((rows + 1, *now.shape), now.dtype)
        self._obs[0] = now
        self._rewards: list[float] = []
        # For each row on which episodes ended: which terminated, and what was seen before a reset.
        self._ends: list[tuple[int, dict[int, bool], Array]] = []

    def step(self, row: int, action: Array) -> Array:
        """Returns what the next action answers."""
        pool = self._pool
        try:
            if pool.is_tame:
                return self._step(pool, row, action)
            with pool.guard:
                return self._step(pool, row, action)
        except EnvFault as fault:
            raise pool.placed(fault) from None

    def _step(self, pool: LocalPool, row: int, action: Array) -> Array:
        driver = self._driver
        pool.clock += 1
        actions = driver.decode(np.asarray(action, pool.actions.dtype))
        _, observations, rewards, infos, ended = driver.advance(ALL, actions)
        seen = driver.reader.plainly(observations, infos, ended)
        self._rewards += rewards
        if ended:
            self._ends.append((row, ended, seen))
            self.events += pool.next_episodes(list(ended))
            seen = driver.plain_view(seen, ended)
        self._obs[row + 1, :, 0] = seen
        return seen

    def finish(self, action: Array, log_prob: Array) -> Batch:
        pool, seen = self._pool, self._obs
        before, after = seen[:-1], seen[1:].copy()
        rows, envs = after.shape[:2]
        terminated, first = np.zeros((rows, envs, 1), bool), np.zeros((rows + 1, envs, 1), bool)
        truncated, valid, first[0] = terminated.copy(), ~terminated, pool.first
        for row, ended, last in self._ends:
            after[row, :, 0] = last
            for index, is_terminated in ended.items():
                (terminated if is_terminated else truncated)[row, index] = True
                first[row + 1, index] = True
        pool.obs, pool.first = Obs(seen[-1].copy()), first[-1].copy()
        pool.actions.record_all(pool.clock - rows, action)
        reward = np.array(self._rewards, np.float32).reshape(rows, envs, 1)
        flags = terminated, truncated, first[:-1], valid
        return Batch(Obs(before), Obs(after), action, log_prob, reward, *flags)

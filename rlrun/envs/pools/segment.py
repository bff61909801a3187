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
    """The pool's own `obs` and `first` stand still until `finish`."""

    def __init__(self, pool: LocalPool, rows: int) -> None:
        assert isinstance(pool.driver, GymnasiumDriver)
        self._pool, self._driver, self._row = pool, pool.driver, 0
        now = pool.obs.leaves[0]
        self.obs = Obs(now)  # what the next action answers; each step points it at another array
        self.events: list[Step | Episode] = []
        self._next = np.empty((rows, *now.shape), now.dtype)
        self._next_by_env = self._next[:, :, 0]
        self._rewards: list[float] = []
        self._terminated = np.zeros((rows, len(now), 1), bool)
        self._truncated = np.zeros((rows, len(now), 1), bool)
        self._first = np.zeros((rows + 1, len(now), 1), bool)
        self._first[0] = pool.first
        self._restarts = {0: now}  # the rows that do not go on from the last one's successor

    def step(self, action: Array) -> None:
        pool = self._pool
        try:
            if pool.is_tame:
                self._step(pool, action)
            else:
                with pool.guard:
                    self._step(pool, action)
        except EnvFault as fault:
            raise pool.placed(fault) from None

    def _step(self, pool: LocalPool, action: Array) -> None:
        driver, row = self._driver, self._row
        self._row = row + 1
        actions = driver.decode(pool.begin_step(ALL, action))
        _, observations, rewards, infos, ended = driver.advance(ALL, actions)
        self._next_by_env[row] = driver.reader.plainly(observations, infos, ended)
        self._rewards += rewards
        obs = self.obs
        obs.leaves = (self._next[row],)
        if ended:
            for index, is_terminated in ended.items():
                (self._terminated if is_terminated else self._truncated)[row, index] = True
            self.events += pool.next_episodes(list(ended))
            fresh, _, self._first[row + 1] = driver.view(obs)
            obs.leaves, self._restarts[row + 1] = fresh.leaves, fresh.leaves[0]

    def finish(self, action: Array, log_prob: Array) -> Batch:
        pool, after, first = self._pool, self._next, self._first
        pool.obs, pool.first = Obs(self.obs.leaves[0].copy()), first[-1].copy()
        before = np.empty_like(after)
        before[1:] = after[:-1]
        self._restarts.pop(len(after), None)
        for row, obs in self._restarts.items():
            before[row] = obs
        shape = self._terminated.shape
        reward = np.array(self._rewards, np.float32).reshape(shape)
        ends, valid = (self._terminated, self._truncated), np.ones(shape, bool)
        return Batch(Obs(before), Obs(after), action, log_prob, reward, *ends, first[:-1], valid)

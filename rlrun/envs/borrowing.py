"""`eval.borrow`: evaluating on the training envs, for a simulator that can exist only once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rlrun.core.records import State
from rlrun.envs.local_pool import LocalPool
from rlrun.envs.make import pool_of
from rlrun.envs.pool import EnvPool, PoolOptions
from rlrun.envs.scores import whole_games
from rlrun.envs.vector_pool import VectorPool

log = logging.getLogger("rlrun")


class BorrowedEnvs:
    """Plays on another pool's envs, and then rebuilds that pool's episodes as a resume does."""

    def __init__(self, lender: LocalPool, options: PoolOptions, *, gives_back: bool) -> None:
        self._lender, self._gives_back = lender, gives_back
        self._options = replace(options, surroundings=lender.options.surroundings)
        self._saved: State | None = None
        self._warned = False

    @contextmanager
    def open(self, ids: range) -> Iterator[EnvPool]:
        if self._saved is None:
            self._saved = self._lender.state_dict()
        count = len(self._lender.ids) if isinstance(self._lender, VectorPool) else len(ids)
        envs = self._lender.envs[:count]
        pool = pool_of(envs, range(ids.start, ids.start + count), self._options)
        with whole_games(pool, self._options.inner_score):
            yield pool

    def finish(self) -> None:
        saved, self._saved = self._saved, None
        if saved is None or not self._gives_back:
            return
        if isinstance(self._lender, VectorPool):
            saved["actions"] = [None]  # its replay would be as long as the run so far
        if not self._lender.load_state_dict(saved) and not self._warned:
            self._warned = True
            log.warning(
                "eval.borrow: this env's episodes in progress cannot be rebuilt, so training "
                "starts fresh ones after each evaluation."
            )

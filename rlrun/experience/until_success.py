"""`replay=until_success`: act until a condition holds, then store one transition."""

import logging
from dataclasses import dataclass
from typing import Any

from rlrun.core.batch import Batch
from rlrun.core.errors import RunError
from rlrun.core.records import State
from rlrun.experience.strategies import Replay, ReplaySetup, refuse_gaps
from rlrun.policies.failed_actions import unchanged

log = logging.getLogger("rlrun")
_PATIENCE = 1000  # attempts without the flag before the env is taken not to have one


@dataclass
class _Search:
    """One env's place in its search. Each batch here is a single row."""

    attempts: int = 0
    folded: Batch | None = None  # the attempts so far, as one transition
    # The last search's result. It waits to learn which actions fail on its next observation.
    waiting: Batch | None = None


class UntilSuccess(Replay):
    """Reads the rollouts of `AttemptEnvs`, so every env searches at its own pace, in any worker."""

    def __init__(
        self,
        setup: ReplaySetup,
        *,
        info_key: str,
        condition: str | None,
        max_attempts: int,
        keep: str,
        **buffer: Any,
    ) -> None:
        refuse_gaps(setup, buffer["n_step"], "replay=until_success")
        super().__init__(setup, **buffer)
        self.info_key, self.condition = info_key, condition
        self.max_attempts, self.fold = max_attempts, keep == "fold"
        self.searches = [_Search() for _ in range(setup.num_envs)]
        self.counts = dict.fromkeys(["stored", "rejected", "answered", "succeeded", "capped"], 0)

    def store(self, batch: Batch) -> None:
        for time, env in zip(*batch.valid[..., 0].nonzero(), strict=True):
            self._attempt(self.searches[env], batch[time : time + 1, env : env + 1])
        if self.counts["stored"] + self.counts["rejected"] >= _PATIENCE:
            self._require_answers()

    def finish(self) -> None:
        self._require_answers()
        if not self.counts["succeeded"]:
            log.warning("No attempt succeeded in this run, so only episode ends were learned from.")

    def metrics(self) -> dict[str, float]:
        return {f"replay/{name}": self.counts[name] for name in ("stored", "rejected", "capped")}

    def state_dict(self) -> State:
        searches = [
            [s.attempts, *(None if row is None else row.columns() for row in (s.folded, s.waiting))]
            for s in self.searches
        ]
        return {**super().state_dict(), "counts": self.counts, "searches": searches}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.counts = state["counts"]
        self.searches = [
            _Search(attempts, *(None if row is None else Batch.from_columns(row) for row in rows))
            for attempts, *rows in state["searches"]
        ]

    def _attempt(self, search: _Search, row: Batch) -> None:
        if row.first.item():  # also after a lost worker, whose episode never ended
            self._release(search)
            search.attempts, search.folded = 0, None
        success = row.extras["success"].item()
        ended = row.terminated.item() or row.truncated.item()
        self.counts["answered"] += row.extras["answered"].item()
        self.counts["succeeded"] += success
        self.counts["stored" if success or ended else "rejected"] += 1
        search.attempts += 1
        capped = search.attempts >= self.max_attempts and not (success or ended)

        if search.waiting is not None:
            stuck = not success and unchanged(row.obs[0], row.next_obs[0]).item()
            search.waiting.next_obs.mask = row.next_obs.mask if stuck else row.obs.mask
            if ended or capped or not stuck:
                self._release(search)

        search.folded = _folded(search.folded, row) if self.fold else row
        if success or ended:
            search.waiting = search.folded
            if ended:
                self._release(search)
        elif capped:
            self._gave_up()
        else:
            return
        search.attempts, search.folded = 0, None

    def _release(self, search: _Search) -> None:
        if search.waiting is not None:
            super().store(search.waiting)
            search.waiting = None

    def _gave_up(self) -> None:
        self.counts["capped"] += 1
        if self.counts["capped"] == 1:
            log.warning(
                f"Nothing succeeded in {self.max_attempts} attempts (replay.max_attempts), so that "
                "search was given up. The metric replay/capped counts such searches."
            )

    def _require_answers(self) -> None:
        if self.counts["answered"]:
            return
        if self.condition is not None:
            raise RunError(f"replay.condition={self.condition} only ever returned None.")
        raise RunError(
            f"replay=until_success reads info[{self.info_key!r}], which the env never supplied. "
            "Set replay.info_key to the env's flag, or replay.condition to your own function."
        )


def _folded(earlier: Batch | None, row: Batch) -> Batch:
    if earlier is None:
        return row
    return row.replace(
        obs=earlier.obs,
        action=earlier.action,
        log_prob=earlier.log_prob,
        first=earlier.first,
        reward=earlier.reward + earlier.discount * row.reward,
        discount=earlier.discount * row.discount,
    )

"""`replay=until_success`: act until a condition holds, then store one transition."""

import logging
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from rlrun.core.batch import Batch
from rlrun.core.errors import RunError
from rlrun.core.keys import KEY, Code, Count, Text
from rlrun.core.records import State
from rlrun.experience.attempts import can_ban
from rlrun.experience.retries import Retries
from rlrun.experience.selective import NOWHERE, SelectiveReplay, joined
from rlrun.experience.setup import ReplaySetup
from rlrun.policies.failed_actions import unchanged

log = logging.getLogger("rlrun")
_FLAGLESS = 1000  # attempts without the flag before the env is taken not to have one


class AttemptKeys:
    info_key: Text
    condition: Code | None
    max_attempts: Count
    keep: Annotated[Literal["last", "fold"], KEY]
    ban_failed: Annotated[Literal["auto"] | bool, KEY]


@dataclass
class _Attempts:
    """One env's place in its search. Each batch here is a single row."""

    count: int = 0
    folded: Batch | None = None  # the attempts so far, as one transition
    # The last search's result. It waits to learn which actions fail on its next observation.
    waiting: Batch | None = None
    folded_start: int = NOWHERE
    waiting_start: int = NOWHERE
    waiting_end: int = NOWHERE


class UntilSuccess(AttemptKeys, SelectiveReplay):
    """Reads the rollouts of `AttemptEnvs`, so every env searches at its own pace, in any worker."""

    def __init__(
        self,
        setup: ReplaySetup,
        *,
        info_key: str,
        condition: str | None,
        max_attempts: int,
        keep: str,
        ban_failed: str | bool = True,
        **buffer: Any,
    ) -> None:
        super().__init__(setup, **buffer)
        self.info_key, self.condition = info_key, condition
        self.max_attempts, self.fold = max_attempts, keep == "fold"
        self.searches = [_Attempts() for _ in range(setup.num_envs)]
        self.counts = dict.fromkeys(["stored", "rejected", "answered", "succeeded", "capped"], 0)
        self.retries = None
        if ban_failed and can_ban(setup.spec):
            actions = setup.spec.action.choices[0]
            self.retries = Retries(setup.num_envs, actions, allows_chance=ban_failed == "auto")
        elif ban_failed is True:
            log.warning("replay.ban_failed=true bans nothing: it needs one Discrete action.")

    def store(self, batch: Batch) -> None:
        numbers = self.see(batch, self.envs)
        for time, column in np.argwhere(batch.valid.any(-1)).tolist():
            row = batch[time : time + 1, column : column + 1]
            self._attempt(self.envs[column], row, int(numbers[time, column]))
        if self.retries is not None:
            self.retries.patience.give_to(self.setup.policy)
        if self.counts["stored"] + self.counts["rejected"] >= _FLAGLESS:
            self._require_answers()

    def store_recorded(self, episode: Batch) -> None:
        """Each recorded step counts as a success."""
        if self.retries is not None and episode.obs.mask is None:
            legal = np.ones((*episode.valid.shape, *self.setup.spec.action.choices), bool)
            episode.obs.mask = episode.next_obs.mask = legal
        super().store_recorded(episode.with_extras(success=episode.valid, answered=episode.valid))

    def finish(self) -> None:
        self._require_answers()
        if not self.counts["succeeded"]:
            log.warning("No attempt succeeded in this run, so only episode ends were learned from.")

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {
            f"replay/{name}": self.counts[name] for name in ("stored", "rejected", "capped")
        }
        if self.retries is not None:
            for name, failures in self.retries.patience._asdict().items():
                metrics[f"replay/patience_{name}"] = failures
        return metrics

    def state_dict(self) -> State:
        searches = [
            [x.columns() if isinstance(x, Batch) else x for x in vars(search).values()]
            for search in self.searches
        ]
        own = {"counts": dict(self.counts), "searches": searches}
        retries = None if self.retries is None else self.retries.state_dict()
        return {**super().state_dict(), **own, "retries": retries}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.counts = dict(state["counts"])
        self.searches = []
        for search in state["searches"]:
            fields: list[Any] = [
                Batch.from_columns(x) if isinstance(x, dict) else x for x in search
            ]
            self.searches.append(_Attempts(*fields))
        if self.retries is not None and "retries" in state:
            self.retries.load_state_dict(state["retries"])

    def _attempt(self, env: int, row: Batch, number: int) -> None:
        search = self.searches[env]
        if row.first.any():  # also after a lost worker, whose episode never ended
            self._restart(env)
        success = bool(row.extras["success"].any())
        ended = bool((row.terminated | row.truncated).any())
        self.counts["answered"] += bool(row.extras["answered"].any())
        self.counts["succeeded"] += success
        self.counts["stored" if success or ended else "rejected"] += 1
        search.count += 1
        capped = search.count >= self.max_attempts and not (success or ended)

        if search.waiting is not None:
            waits = self._mask_failures(env, search.waiting, row, success)
            if ended or capped or not waits:
                self._release(env)
        if self.retries is not None:
            self.retries.see(env, row, success)

        if search.folded is None or not self.fold:
            search.folded, search.folded_start = row, number
        else:
            search.folded = _folded(search.folded, row)
        if success or ended:
            search.waiting, search.count, search.folded = search.folded, 0, None
            search.waiting_start, search.waiting_end = search.folded_start, number
            if ended:
                self._release(env)
        elif capped:
            self._restart(env)
            self._gave_up()

    def _mask_failures(self, env: int, waiting: Batch, row: Batch, success: bool) -> bool:
        """Keeps banned actions out of the bootstrap. True while more may yet be banned."""
        stuck = not success and unchanged(row.obs[0], row.next_obs[0]).item()
        if self.retries is None:
            return stuck
        if self.retries.patience.in_search != 1:
            waiting.next_obs.mask = row.next_obs.mask if stuck else row.obs.mask
            return stuck
        untried = waiting.next_obs.mask & (np.arange(row.obs.mask.shape[-1]) != row.action)
        if not success and untried.any():
            waiting.next_obs.mask = untried
        return not success

    def _release(self, env: int) -> None:
        search = self.searches[env]
        if search.waiting is not None:
            self.write_chosen(env, search.waiting, search.waiting_start, search.waiting_end)
            search.waiting = None

    def _restart(self, env: int) -> None:
        self._release(env)
        self.cut(env)
        self.searches[env].count, self.searches[env].folded = 0, None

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


def _folded(earlier: Batch, row: Batch) -> Batch:
    return joined(earlier, row).replace(
        reward=earlier.reward + earlier.discount * row.reward,
        discount=earlier.discount * row.discount,
    )

"""`callbacks=[log_values]`"""

from typing import Annotated, Any

import numpy as np

from rlrun.callbacks.callback import Callback
from rlrun.callbacks.run import Run
from rlrun.core.batch import Batch
from rlrun.core.keys import Count, at_most
from rlrun.core.records import State, Update

Size = Annotated[Count, at_most(10**5)]
_WIDEST_OBSERVATION = 64  # beyond this, a table cell is no place to read one


class LogValues(Callback):
    """Saves the learner's values beside observation, action and reward, as the table `values`."""

    def __init__(self, *, samples: Size, rows: Size) -> None:
        self.samples, self.rows = samples, rows
        self.table: dict[str, list[Any]] = {}
        self.next_sample = 0.0

    def on_learn_on_batch(self, run: Run, batch: Batch, update: Update) -> None:
        if run.steps < self.next_sample:
            return
        self.next_sample = run.steps + run.config["total_steps"] / self.samples
        valid = np.argwhere(batch.valid)
        spread = np.linspace(0, len(valid), min(self.rows, len(valid)), endpoint=False)
        rows = tuple(valid[spread.astype(int)].T)
        action = batch.action[rows]
        columns = {
            "step": np.full(len(action), run.steps),
            "agent": np.take(run.spec.agents, rows[2]),
        }
        if np.prod(run.spec.obs.local_shape) <= _WIDEST_OBSERVATION:
            columns["observation"] = batch.obs.local[rows]
        columns["action"] = action[:, 0] if action.shape[1] == 1 else action
        columns["reward"] = batch.reward[rows]
        for name in ("value", "target", "advantage"):
            columns[name] = getattr(update, name)[rows]
        for name, column in columns.items():
            self.table.setdefault(name, []).extend(column.tolist())

    def on_run_end(self, run: Run) -> None:
        if self.table:
            run.log_table("values", self.table)

    def state_dict(self) -> State:
        return {"table": self.table, "next_sample": self.next_sample}

    def load_state_dict(self, state: State) -> None:
        self.table, self.next_sample = state["table"], state["next_sample"]

"""No workers at all: the envs step in the learner's process, with the learner's own policy."""

from collections.abc import Sequence
from typing import Any

from rlrun.core.records import Rollout, State
from rlrun.experience.collector import Collector
from rlrun.workers.orders import Order, Orders


class InlineWorkers:
    def __init__(
        self, collectors: Sequence[Collector], *, rollout_steps: int, total_steps: int
    ) -> None:
        """There is one collector, unless the user's own strategy steps each env by itself."""
        self._collectors = collectors
        self._rollout_steps, self._total_steps = rollout_steps, total_steps
        self._orders = Orders()

    def start(self) -> None:
        pass

    def wait_until_ready(self) -> None:
        pass

    def collect(self, steps: int) -> Rollout:
        (collector,) = self._collectors
        rows_left = -((steps - self._total_steps) // len(collector.envs.ids))
        return collector.collect(min(self._rollout_steps, rows_left), steps)

    def call(self, name: str, *arguments: Any) -> list[Any]:
        return self._give(Order("call", name, arguments))

    def set(self, name: str, value: Any) -> None:
        self._give(Order("set", name, [value]))

    def metrics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> State:
        collectors = [collector.state_dict() for collector in self._collectors]
        return {"collectors": collectors, **self._orders.state_dict()}

    def load_state_dict(self, state: State) -> None:
        orders = self._orders.load_state_dict(state)
        for order in [] if "collectors" in state else orders:  # saved envs repeat their own
            self._carry_out(order)
        # A run that had remote workers saved no envs, and goes on with fresh episodes.
        for collector, saved in zip(self._collectors, state.get("collectors", []), strict=False):
            collector.load_state_dict(saved)

    def close(self) -> None:
        for collector in self._collectors:
            collector.envs.close()

    def _give(self, order: Order) -> list[Any]:
        answers = self._carry_out(order)
        self._orders.add(order)
        return answers

    def _carry_out(self, order: Order) -> list[Any]:
        return [answer for one in self._collectors for answer in order.carry_out(one.envs)]

"""A contender's side of the speed benchmark: it trains only while it is its turn.

A shared machine's speed drifts by more than the differences that are measured. So all contenders
stay alive and take short turns, and each is compared with the others of the same repeat.
"""

import sys
from math import nan
from time import perf_counter, process_time


class Turns:
    """Each line of the input grants that many seconds, and is answered by a line of figures."""

    def __init__(self, warm_up):
        self.warm_up, self.ends_at, self.began = warm_up, 0.0, None

    def go_on(self, steps, gradient_steps=nan):
        """Call it between rounds, with the counts so far. It gives False after the last turn."""
        if steps < self.warm_up or (now := perf_counter()) < self.ends_at:
            return True
        if self.began is None:
            print("figures: ready", flush=True)
        else:
            seconds, taken = now - self.began[0], steps - self.began[1]
            print("figures:", taken / seconds, (gradient_steps - self.began[2]) / taken, flush=True)
        idle = process_time()
        granted = sys.stdin.readline()
        # What its other threads did meanwhile, such as sending metrics, counts towards the turn.
        self.began = perf_counter() - (process_time() - idle), steps, gradient_steps
        self.ends_at = perf_counter() + float(granted or "inf")
        return bool(granted)


def callback(warm_up):
    import rlrun  # which the peers' environment lacks

    turns = Turns(warm_up)

    class TakeTurns(rlrun.Callback):
        def on_learn_on_batch(self, run, batch, update):
            if not turns.go_on(run.steps):
                run.stop()

    return TakeTurns()

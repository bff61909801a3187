"""`callbacks=[stop_at_return]`"""

from rlrun.callbacks.callback import Callback
from rlrun.callbacks.run import Run
from rlrun.core.errors import Refusal
from rlrun.core.keys import Real
from rlrun.core.records import Evaluation


class StopAtReturn(Callback):
    """Ends the run at the first evaluation whose mean return reaches the threshold."""

    def __init__(self, *, threshold: Real | None) -> None:
        self.threshold = threshold

    def on_setup(self, run: Run) -> None:
        if self.threshold is None:
            self.threshold = run.reward_threshold
        if self.threshold is None:
            raise Refusal(
                "callbacks=[stop_at_return] needs a return to stop at, and this env declares none. "
                "Set callbacks.stop_at_return.threshold."
            )
        if run.config["eval"]["every"] == 0:
            raise Refusal(
                "callbacks=[stop_at_return] stops after an evaluation, and eval.every=0 leaves "
                "none before the end. Raise eval.every."
            )

    def on_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        assert self.threshold is not None
        if evaluation.mean >= self.threshold:
            run.stop()

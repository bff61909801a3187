"""Runs the loop to its end, and between rounds logs, evaluates and saves."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from rlrun.callbacks.run import Records
from rlrun.core.errors import Refusal, RunError
from rlrun.core.records import Evaluation, State
from rlrun.experience.collector import Collector
from rlrun.training import global_rng
from rlrun.training.checkpoints import Checkpoint, Checkpoints
from rlrun.training.evaluation import Evaluator
from rlrun.training.interrupts import Interrupts
from rlrun.training.loop import Loop
from rlrun.training.terminal import Terminal
from rlrun.training.watchdog import call_in_progress

log = logging.getLogger("rlrun")
_DEFAULT_TIMES = {"log": 100, "eval": 10, "checkpoint": 5}  # in a run whose `every` is null


@dataclass
class Trainer:
    loop: Loop
    evaluator: Evaluator
    checkpoints: Checkpoints
    records: Records
    terminal: Terminal
    interrupts: Interrupts
    pause_at: int | None = None

    def __post_init__(self) -> None:
        self.run, self.config = self.loop.run, self.loop.run.config
        total = self.config["total_steps"]
        self.every = {
            duty: max(1, total // times) if (every := self.config[duty]["every"]) is None else every
            for duty, times in _DEFAULT_TIMES.items()
        }
        self.done_at = dict.fromkeys(self.every, self.run.steps)
        self._saved_at: int | None = None  # behind `done_at`, after a save that failed
        self.evaluation: Evaluation | None = None  # the latest
        self.best_return: float | None = None
        self._best_at: int | None = None
        self._recent_return: float | None = None
        self._evaluating: object | None = None  # a new one for each step of an evaluation

    def train(self) -> None:
        self.checkpoints.forget_best_after(self.run.steps, was_evaluated=bool(self.evaluation))
        with suppress(Refusal):  # a damaged one is replaced at the next evaluation
            if best := self.checkpoints.latest("best", ["policy"]):
                self.best_return, self._best_at = map(best.manifest.get, ("eval_return", "steps"))
        self.loop.workers.wait_until_ready()
        self.terminal.start_progress()
        self.loop.clock.start()
        while self._goes_on():
            if self._is_due("log"):
                self.log()
            if self._is_due("eval"):
                self._evaluate()
            if self._is_due("checkpoint"):
                self._save(final=False)
            if self._goes_on():
                self._round()
        self.loop.clock.stop()
        self._finish()
        self.loop.workers.close()

    def progress(self) -> object | None:
        """The same object for as long as an env in this process keeps the run waiting."""
        return self._evaluating or call_in_progress(Collector.step)

    def is_paused(self) -> bool:
        is_due = self.pause_at is not None and self.done_at["eval"] >= self.pause_at
        return is_due and self.evaluation is not None and self._has_more()

    def log(self) -> None:
        loop, steps = self.loop, self.run.steps
        with loop.clock.timing("logging"):
            metrics = loop.metrics.drain()
            if steps > self.done_at["log"]:
                parts = (loop.learner, loop.replay, loop.workers)
                metrics |= {name: x for part in parts for name, x in part.metrics().items()}
                metrics |= loop.clock.lap(steps)
            self.done_at["log"] = steps
            if metrics:
                self.records.log(steps, metrics)
            self._recent_return = metrics.get("episode/return", self._recent_return)
            if speed := metrics.get("speed/steps_per_second"):
                self.terminal.show(steps, self._recent_return, speed)

    def resume(self, checkpoint: Checkpoint) -> None:
        training = checkpoint.load("training")
        self.run.policy.load_weights(checkpoint.load("policy")["weights"])
        self.loop.load_state_dict(training["loop"])
        self.loop.replay.load_blocks(checkpoint.blocks())
        self.loop.metrics.load_state_dict(training["unlogged"])
        self.loop.learner.algorithm.advance(self.run.steps)
        self.done_at, self._saved_at = training["done_at"], self.run.steps
        logged = dict(self.records.history().get("speed/steps_per_second", []))
        if self.done_at["log"] < self.run.steps and self.run.steps in logged:
            self.done_at["log"] = self.run.steps  # a run's end is logged after its last checkpoint
            self.loop.metrics.drain()
            self.loop.clock.lap(self.run.steps)
        self.evaluation = training["evaluation"] and Evaluation(**training["evaluation"])
        # A callback's stop holds, unless the user has since asked for more steps.
        self.run.stopped = (training["stopped_under"] or 0) >= self.config["total_steps"]
        global_rng.load_state_dict(training["global_rng"])

    def _round(self) -> None:
        before = self.run.steps
        try:
            self.loop.round()
        except RunError as error:
            # The signal may have reached the workers too. Any other fault leaves nothing to save.
            in_workers = self.config["workers"]["backend"] != "inline" and self.run.steps == before
            if self.interrupts.received and in_workers:
                return
            raise RunError(f"At step {error.step or self.run.steps}: {error}") from error.__cause__
        self.terminal.advance(self.run.steps)

    def _finish(self) -> None:
        self._save(final=True)
        if not self.interrupts.received and not self.is_paused():
            self.loop.replay.finish()
            if self.evaluation is None or self.done_at["eval"] != self.run.steps:
                self._evaluate()
        self.loop.hooks.call("on_run_end")
        for name, columns in self.loop.learner.algorithm.tables().items():
            self.records.log_table(name, columns)

    def _goes_on(self) -> bool:
        return self._has_more() and not self.interrupts.received and not self.is_paused()

    def _has_more(self) -> bool:
        return bool(self.run.steps < self.config["total_steps"]) and not self.run.stopped

    def _is_due(self, duty: str) -> bool:
        every = self.every[duty]
        return bool(every) and self.run.steps // every > self.done_at[duty] // every

    def _evaluate(self) -> None:
        clock, steps = self.loop.clock, self.run.steps
        clock.stop()
        self.run.policy.steps = steps  # under remote workers, nothing else tells it

        def abandon() -> bool:
            self._evaluating = object()
            return bool(self.interrupts.received)

        try:
            abandon()
            evaluation = self.evaluator(self.config["eval"]["episodes"], abandon=abandon)
        except RunError as error:
            raise RunError(f"In the evaluation at step {steps}: {error}") from error.__cause__
        finally:
            self._evaluating = None
        if self._goes_on():
            clock.start()
        if evaluation is None:
            return
        self.evaluation, self.done_at["eval"] = evaluation, steps
        length = sum(evaluation.lengths) / len(evaluation.lengths)
        self.records.log(
            steps,
            {
                "eval/return": evaluation.mean,
                "eval/return_std": evaluation.std,
                "eval/length": length,
                **({"eval/cut_episodes": evaluation.cut} if evaluation.cut else {}),
                **{f"eval/info/{key}": value for key, value in evaluation.info.items()},
            },
        )
        self.terminal.note(f"evaluation at {steps:,} steps: return {evaluation.mean:,.2f}")
        if (
            self.best_return is None
            or evaluation.mean >= self.best_return
            or steps == self._best_at
        ):
            parts = {"policy": self._policy()}
            if self._write("best", parts, keep=1, eval_return=evaluation.mean):
                self.best_return, self._best_at = evaluation.mean, steps
        self.loop.hooks.call("on_evaluation", evaluation)

    def _save(self, *, final: bool) -> None:
        steps = self.run.steps
        if steps == self._saved_at:
            return
        self.done_at["checkpoint"] = steps
        training = {
            "loop": self.loop.state_dict(),
            "done_at": self.done_at,
            "unlogged": self.loop.metrics.state_dict(),
            "evaluation": self.evaluation and asdict(self.evaluation),
            "global_rng": global_rng.state_dict(),
            "stopped_under": self.config["total_steps"] if self.run.stopped else None,
        }
        parts = {"policy": self._policy(), "training": training}
        keys = self.config["checkpoint"]
        blocks = self.loop.replay.blocks() if keys["replay"] else None
        if self._write("step", parts, keep=keys["keep"], blocks=blocks):
            self._saved_at = steps
        elif final:
            raise RunError("The last checkpoint could not be saved. Free some space, then resume.")

    def _write(self, kind: str, parts: dict[str, State], *, keep: int, **rest: Any) -> bool:
        try:
            with self.loop.clock.timing("checkpoints"):
                self.checkpoints.save(kind, self.run.steps, parts, keep=keep, **rest)
        except OSError as error:
            log.warning(f"No checkpoint at step {self.run.steps} ({error}). Earlier ones are kept.")
            return False
        return True

    def _policy(self) -> State:
        return {"weights": self.run.policy.weights(), "codec": self.run.codec.to_json()}

"""Runs the loop to its end, and between rounds logs, evaluates and saves."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from rlrun.callbacks.run import Records
from rlrun.core.errors import RunError, ScoreUnclear
from rlrun.core.records import Episode, Evaluation, State
from rlrun.envs.pools.segment import PlainSegment
from rlrun.experience.collector import Collector
from rlrun.training import global_rng
from rlrun.training.checkpoints import Checkpoint, Checkpoints
from rlrun.training.evaluation import Evaluator
from rlrun.training.interrupts import Interrupts
from rlrun.training.loop import Loop
from rlrun.training.selection import BestSoFar, metrics_of
from rlrun.training.teams import TeamRecords
from rlrun.training.terminal import Terminal
from rlrun.training.watchdog import call_in_progress

log = logging.getLogger("rlrun")
_DEFAULT_TIMES = {"log": 100, "eval": 10, "checkpoint": 5}  # in a run whose `every` is null
EarlyStop = Literal["signal", "max_time", "pause"]


@dataclass
class Trainer:
    loop: Loop
    evaluator: Evaluator
    checkpoints: Checkpoints
    records: Records
    terminal: Terminal
    interrupts: Interrupts
    pause_at: int | None = None  # it saves and stops after its first evaluation from here on
    deadline: float = math.inf  # by `time.monotonic`; it saves and stops after the round past it

    def __post_init__(self) -> None:
        self.run, self.config = self.loop.run, self.loop.run.config
        total = self.config["total_steps"]
        self.every = {
            duty: max(1, total // times) if (every := self.config[duty]["every"]) is None else every
            for duty, times in _DEFAULT_TIMES.items()
        }
        self.done_at = dict.fromkeys(self.every, self.run.steps)
        self.evaluation: Evaluation | None = None  # the latest
        self.sampled: Evaluation | None = None  # the final one again, with sampled actions
        self._best = BestSoFar(self.config)
        self._saved_at: int | None = None  # behind `done_at`, after a save that failed
        self._is_out_of_time = False
        # From the first cut on, so that the curve's last point is always the latest evaluation's.
        self._logs_cuts = self._best.metric == "eval/cut_episodes"
        self._recent_return: float | None = None
        self._evaluating: object | None = None  # a new one for each step of an evaluation

    def train(self) -> None:
        self.checkpoints.forget_best_after(self.run.steps, was_evaluated=bool(self.evaluation))
        self._best.read(self.checkpoints)
        self.loop.workers.wait_until_ready()
        self.terminal.start_progress()
        self.loop.clock.start()
        try:
            while self._goes_on():
                if self._is_due("log"):
                    self._require_metric_in_training()
                    self.log()
                if self._is_due("eval"):
                    self._evaluate()
                if self._is_due("checkpoint"):
                    self._save(final=False)
                if self._goes_on():
                    self._round()
        except ScoreUnclear:  # raised between rounds, so no step need be lost
            self._save(final=True)
            raise
        self.loop.clock.stop()
        self._finish()
        self.loop.workers.close()

    def stopped_by(self) -> EarlyStop | None:
        """Why the run stops before its end, if it does."""
        if self.interrupts.received:
            return "signal"
        if not self._has_more():
            return None
        if self._is_out_of_time:
            return "max_time"
        is_due = self.pause_at is not None and self.done_at["eval"] >= self.pause_at
        return "pause" if is_due and self.evaluation is not None else None

    def progress(self) -> object | None:
        """The same object for as long as an env in this process keeps the run waiting."""
        return self._evaluating or call_in_progress(Collector.step, PlainSegment.step)

    def log(self) -> None:
        loop, steps = self.loop, self.run.steps
        with loop.clock.timing("logging"):
            metrics = loop.gathered(lambda one: one.metrics.drain())
            if steps > self.done_at["log"]:
                metrics |= loop.gathered(lambda one: one.learner.metrics() | one.replay.metrics())
                metrics |= loop.workers.metrics() | loop.clock.lap(steps)
            self.done_at["log"] = steps
            if metrics:
                self.records.log(steps, metrics)
            self._recent_return = metrics.get("episode/return", self._recent_return)
            if speed := metrics.get("speed/steps_per_second"):
                self.terminal.show(steps, self._recent_return, speed)

    def resume(self, checkpoint: Checkpoint) -> None:
        training, blocks = checkpoint.training(self.loop)
        self.run.policy.load_weights(checkpoint.weights(self.run.model))
        self.loop.load_state_dict(training["loop"])
        self.loop.load_blocks(blocks)
        self.loop.metrics.load_state_dict(training["unlogged"])
        for loop in self.loop.teams:
            loop.learner.algorithm.advance(self.run.steps)
        self.done_at, self._saved_at = training["done_at"], self.run.steps
        history = self.records.history()
        self._logs_cuts |= "eval/cut_episodes" in history
        logged = dict(history.get("speed/steps_per_second", []))
        if self.done_at["log"] < self.run.steps and self.run.steps in logged:
            self.done_at["log"] = self.run.steps  # a run's end is logged after its last checkpoint
            self.loop.gathered(lambda one: one.metrics.drain())
            self.loop.clock.lap(self.run.steps)
        self.evaluation = training["evaluation"] and Evaluation(**training["evaluation"])
        # A callback's stop holds, unless the user has since asked for more steps.
        self.run.stopped = (training["stopped_under"] or 0) >= self.config["total_steps"]
        global_rng.load_state_dict(training["global_rng"])

    def _round(self) -> None:
        before = self.run.steps
        try:
            self.loop.round()
        except ScoreUnclear:
            raise
        except RunError as error:
            # The signal may have reached the workers too. Any other fault leaves nothing to save.
            in_workers = self.config["workers"]["backend"] != "inline" and self.run.steps == before
            if self.interrupts.received and in_workers:
                return
            raise RunError(f"At step {error.step or self.run.steps}: {error}") from error.__cause__
        self._is_out_of_time = time.monotonic() >= self.deadline
        self.terminal.advance(self.run.steps)

    def _finish(self) -> None:
        self._save(final=True)
        if not self.stopped_by():
            for loop in self.loop.teams:
                loop.replay.finish()
            if self.evaluation is None or self.done_at["eval"] != self.run.steps:
                self._evaluate()
            if self.config["eval"]["greedy"] and self.config["eval"]["also_sampled"]:
                self._evaluate_sampled()
        self.loop.call("on_run_end")
        for loop in self.loop.teams:
            records = self.records if loop is self.loop else TeamRecords(self.records, loop.team)
            for name, columns in loop.learner.algorithm.tables().items():
                records.log_table(name, columns)

    def _goes_on(self) -> bool:
        return self._has_more() and not self.stopped_by()

    def _has_more(self) -> bool:
        return bool(self.run.steps < self.config["total_steps"]) and not self.run.stopped

    def _is_due(self, duty: str) -> bool:
        every = self.every[duty]
        return bool(every) and self.run.steps // every > self.done_at[duty] // every

    def _evaluate(self) -> None:
        steps = self.run.steps
        if (evaluation := self._play(self.evaluator, self._require_metric)) is None:
            return
        self.evaluation, self.done_at["eval"] = evaluation, steps
        metrics = metrics_of(evaluation)
        score = metrics[self._best.metric]
        self._logs_cuts |= evaluation.cut > 0
        if not self._logs_cuts:
            del metrics["eval/cut_episodes"]
        self.records.log(steps, metrics)
        self.terminal.note(
            f"evaluation at {steps:,} steps: return {evaluation.mean:,.2f}{_shares(metrics)}"
        )
        if self._best.is_beaten_by(score, steps):
            parts = {"policy": self.loop.policies()}
            if self._write("best", parts, keep=1, **self._best.facts(score)):
                self._best.note(score, steps)
        self.loop.call("on_evaluation", evaluation)

    def _evaluate_sampled(self) -> None:
        """Where a task needs a stochastic policy, the greedy return alone would mislead."""
        self.sampled = self._play(replace(self.evaluator, greedy=False, epsilon=0.0))
        if self.sampled is not None:
            cut = {"eval/cut_episodes_sampled": self.sampled.cut} if self.sampled.cut else {}
            self.records.log(self.run.steps, {"eval/return_sampled": self.sampled.mean, **cut})
            if matches := {f"{name}_sampled": x for name, x in self.sampled.matches.items()}:
                self.records.log(self.run.steps, matches)

    def _play(
        self, evaluator: Evaluator, on_episode: Callable[[Episode], None] = lambda episode: None
    ) -> Evaluation | None:
        """None if a signal cut it short."""
        steps, episodes = self.run.steps, self.config["eval"]["episodes"]
        self.loop.clock.stop()
        self.run.policy.steps = steps  # under remote workers, nothing else tells it

        def abandon() -> bool:
            self._evaluating = object()
            return bool(self.interrupts.received)

        try:
            abandon()
            evaluation = evaluator(episodes, abandon=abandon, on_episode=on_episode)
        except ScoreUnclear:
            raise
        except RunError as error:
            raise RunError(f"In the evaluation at step {steps}: {error}") from error.__cause__
        finally:
            self._evaluating = None
        if self._goes_on():
            self.loop.clock.start()
        return evaluation

    def _require_metric(self, episode: Episode) -> None:
        """A mean over only the episodes that give the key, say the successes, would mislead."""
        if self._best.info_key is not None and self._best.info_key not in episode.info:
            raise self._best.missing("an episode, which eval.max_steps may have cut,")

    def _require_metric_in_training(self) -> None:
        """Training's episodes show it long before the first evaluation does."""
        if self._best.info_key is not None and not self.config["eval"]["env"]:
            seen = self.loop.metrics.means()
            if "episode/return" in seen and f"info/{self._best.info_key}" not in seen:
                raise self._best.missing("training's episodes")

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
        parts = {"policy": self.loop.policies(), "training": training}
        keys = self.config["checkpoint"]
        # A search pauses its jobs unasked, so a pause must change nothing.
        has_buffer = keys["replay"] or self.stopped_by() == "pause"
        blocks = self.loop.blocks() if has_buffer else None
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


def _shares(metrics: Mapping[str, float]) -> str:
    """Of the games against the first opponent."""
    results = ("wins", "draws", "losses") if "eval/wins" in metrics else ()
    return "".join(f", {result} {metrics[f'eval/{result}']:.0%}" for result in results)

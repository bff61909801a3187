"""What runs in a remote worker."""

from rlrun.algos.update import GradientOnly
from rlrun.callbacks.hooks import Hooks
from rlrun.core.metrics import Metrics
from rlrun.core.records import Gradient, Rollout, State
from rlrun.experience.collector import Collector
from rlrun.training.learner import Learner


class RolloutActor:
    def __init__(self, collector: Collector) -> None:
        self.collector = collector

    def work(self, weights: State, rows: int, steps: int) -> Rollout:
        self.collector.policy.load_weights(weights)
        return self.collector.collect(rows, steps)

    def close(self) -> None:
        self.collector.envs.close()


class GradientActor(RolloutActor):
    """A3C's: it also differentiates the loss, the callbacks' terms included, on its own copy."""

    def __init__(self, collector: Collector, learner: Learner, hooks: Hooks, metrics: Metrics):
        super().__init__(collector)
        self.learner, self.hooks, self.metrics = learner, hooks, metrics

    def work(self, weights: State, rows: int, steps: int) -> Rollout:
        rollout, run, step = super().work(weights, rows, steps), self.hooks.run, self.learner.step
        assert isinstance(step, GradientOnly)
        run.steps = steps + rollout.steps
        self.learner.algorithm.advance(steps)
        rollout.batch = self.hooks.postprocess(rollout.batch)
        update = self.learner.learn(self.learner.clip_rewards(rollout.batch))
        rollout.gradient = Gradient(step.arrays, update, self.metrics.drain(), run.stopped)
        return rollout

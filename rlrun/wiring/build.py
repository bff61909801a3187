"""A run's loop, from a config. Whatever can be refused is refused here, before the run exists."""

import logging
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rlrun.algos.algorithm import Algorithm
from rlrun.algos.update import GradientOnly, UpdateStep
from rlrun.callbacks.callback import Callback
from rlrun.callbacks.hooks import HOOKS, Hooks, overrides
from rlrun.callbacks.run import Records, Run
from rlrun.config.run_config import RunConfig
from rlrun.core.errors import Refusal
from rlrun.core.interfaces import Actor, Workers
from rlrun.core.metrics import Metrics
from rlrun.core.seeding import stream
from rlrun.envs.make import EnvPool
from rlrun.experience.collector import Collector
from rlrun.training import global_rng
from rlrun.training.actors import GradientActor, RolloutActor
from rlrun.training.clock import Clock
from rlrun.training.evaluation import Evaluator
from rlrun.training.learner import Learner
from rlrun.training.loop import Loop
from rlrun.wiring.algorithm import build_algorithm
from rlrun.wiring.envs import as_attempts, build_evaluator, training_pool
from rlrun.wiring.instantiate import instantiate
from rlrun.wiring.learner import build_learner, compile_if_chosen
from rlrun.wiring.machine import learning_device
from rlrun.wiring.optimizer import build_optimizer
from rlrun.wiring.replay import build_replay, is_search
from rlrun.workers.inline import InlineWorkers

log = logging.getLogger("rlrun")
_WORKER_HOOKS = ("on_postprocess_trajectory", "on_loss")  # under A3C


@dataclass
class ActorFactory:
    """Travels to each remote worker, and builds its actor there."""

    config: RunConfig
    record_steps: bool
    folder: Path = Path()  # the run's, once it has one

    def __call__(self, ids: list[int], generation: int) -> Actor:
        values = self.config.values
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        global_rng.seed_all(stream(values["seed"], "global", ids[0], generation))
        pool = training_pool(values, ids, generation)
        algorithm = build_algorithm(self.config, pool.spec, torch.device("cpu"))
        collector = _collector(values, pool, algorithm, self.record_steps, generation)
        if values["algo"]["needs"]["workers"] != "gradients":
            return RolloutActor(collector)
        callbacks = {
            name: callback
            for name, callback in _callbacks(values).items()
            if any(overrides(callback, hook) for hook in _WORKER_HOOKS)
        }
        learner, hooks, metrics = _learning(values, pool, algorithm, callbacks, GradientOnly)
        hooks.run.dir = self.folder
        hooks.call("on_run_start")
        return GradientActor(collector, learner, hooks, metrics)


@dataclass
class Built:
    loop: Loop
    evaluator: Evaluator
    actors: ActorFactory
    notices: list[str]  # for the run's first lines

    def move_into(self, folder: Path, records: Records) -> None:
        self.loop.run.dir = self.actors.folder = folder
        self.loop.run._records = records


def build(config: RunConfig, cleanup: ExitStack, parallel_jobs: int = 1) -> Built:
    values, seed = config.values, config.values["seed"]
    device = learning_device(values["device"])
    global_rng.seed_all(stream(seed, "global"))
    is_inline = values["workers"]["backend"] == "inline"

    # Remote workers make their own envs; the learner only looks at one.
    ids = list(range(values["num_envs"] if is_inline else 1))
    pools = []
    for share in [[one] for one in ids] if is_search(values) else [ids]:
        pools.append(training_pool(values, share))
        cleanup.callback(pools[-1].close)
    pool = pools[0]
    notices = [f"global state: {pool.state_source}"] if pool.state_source else []

    algorithm = build_algorithm(config, pool.spec, device)
    callbacks = _callbacks(values)
    learner, hooks, metrics = _learning(values, pool, algorithm, callbacks, UpdateStep)
    notices += compile_if_chosen(values, learner)

    actors = ActorFactory(config, record_steps=bool(hooks.of["on_episode_step"]))
    collectors = [_collector(values, one, algorithm, actors.record_steps) for one in pools]
    rounds = {
        "rollout_steps": values["algo"]["rollout_steps"],
        "total_steps": values["total_steps"],
    }
    workers: Workers
    if is_inline:
        workers = InlineWorkers(collectors, **rounds)
    else:
        from rlrun.workers.remote import RemoteWorkers  # an inline run need not load its libraries

        workers = remote = RemoteWorkers(
            actors,
            algorithm.policy.weights,
            values["workers"],
            mode=values["algo"]["needs"]["workers"],
            num_envs=values["num_envs"],
            user_modules=_named_modules(values),
            parallel_jobs=parallel_jobs,
            **rounds,
        )
        cleanup.callback(remote.close)
        remote.connect()
        notices.append(f"{remote.count} worker(s) on {values['workers']['backend']}")

    replay = build_replay(values, pool.codec, algorithm.model.carry_size, collectors)
    loop = Loop(hooks.run, workers, replay, learner, hooks, metrics, Clock())
    return Built(loop, build_evaluator(values, algorithm.policy, pool.time_limit), actors, notices)


def _callbacks(values: Mapping[str, Any]) -> dict[str, Callback]:
    callbacks = {}
    for name, node in values["callbacks"].items():
        callback = callbacks[name] = instantiate(node, f"callbacks.{name}")
        if not isinstance(callback, Callback):
            raise Refusal(f"callbacks.{name}: {node['_target_']} must subclass rlrun.Callback.")
        for method in vars(type(callback)):
            if method.startswith("on_") and method not in HOOKS:
                log.warning(
                    f"{node['_target_']}.{method} is no hook. They are: {', '.join(HOOKS)}."
                )
    return callbacks


def _learning(
    values: Mapping[str, Any],
    pool: EnvPool,
    algorithm: Algorithm,
    callbacks: Mapping[str, Callback],
    step_class: type[UpdateStep],
) -> tuple[Learner, Hooks, Metrics]:
    metrics, optimizer = Metrics(), build_optimizer(values["algo"], algorithm)
    hooks = Hooks(callbacks, Run(values, pool, algorithm, optimizer, metrics))
    hooks.call("on_setup")
    add_terms = [partial(hooks.add_terms, method) for method in hooks.of["on_loss"]]
    learner = build_learner(values, algorithm, optimizer, metrics, add_terms, step_class)
    return learner, hooks, metrics


def _collector(
    values: Mapping[str, Any],
    pool: EnvPool,
    algorithm: Algorithm,
    record_steps: bool,
    generation: int = 0,
) -> Collector:
    pool.record_steps = record_steps
    rng = stream(values["seed"], "acting", pool.ids[0], generation)
    return Collector(as_attempts(values, pool), algorithm.policy, rng)


def _named_modules(node: Any) -> list[str]:
    """The imported top-level modules that the config names, as `module:x` or `module.X`."""
    if isinstance(node, str):
        name = node.replace(":", ".").partition(".")[0]
        return [name] if name != node and name != "rlrun" and name in sys.modules else []
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else []
    return sorted({name for child in children for name in _named_modules(child)})

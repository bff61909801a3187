"""Whole runs on real workers."""

import importlib
import json
import pickle
import sys
from statistics import fmean

import pytest

import rlrun
from rlrun.config.compose import compose
from rlrun.core.errors import RunError
from rlrun.runs.resume import resume
from rlrun.system.supervisor import kill_with_descendants
from rlrun.wiring.actors import ActorFactory
from rlrun.workers.host import WorkerError
from tests.workers import observers

pytestmark = pytest.mark.slow

QUIET = ["eval.every=0", "eval.episodes=5", "checkpoint.every=0", "workers.count=2"]
BUDGET = 300_000

MY_ENV = """
import gymnasium
from my_helper import IS_COPY

class Pole(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        *outcome, _ = self.env.step(action)
        return *outcome, {"is_copy": float(IS_COPY)}
"""


def callback(name):
    return f"+callbacks.{name}._target_=tests.workers.observers.{name}"


def logged(result, key):
    rows = map(json.loads, (result.run_dir / "metrics.jsonl").read_text().splitlines())
    return {row["step"]: row[key] for row in rows if key in row}


@pytest.fixture
def own_modules(workdir, monkeypatch):
    monkeypatch.syspath_prepend(workdir)
    yield workdir
    for name in ("my_env", "my_helper"):
        sys.modules.pop(name, None)


def balance(algo, *overrides):
    result = rlrun.train(
        [f"algo={algo}", f"total_steps={BUDGET}", callback("UntilItBalances"), *QUIET, *overrides]
    )
    assert result.steps < BUDGET
    assert fmean(logged(result, "workers/policy_lag").values()) > 0
    return result


@pytest.mark.parametrize("algo", ["impala", "a3c"])
def test_worker_processes_learn_cartpole(algo, workdir):
    result = balance(algo, "workers=process")
    assert set(logged(result, "workers/restarts").values()) == {0}


@pytest.mark.parametrize("algo", ["impala", "a3c"])
def test_two_ray_nodes_learn_a_users_env_and_survive_losing_one(
    algo, cluster, own_modules, monkeypatch
):
    (own_modules / "my_env.py").write_text(MY_ENV)
    (own_modules / "my_helper.py").write_text(
        f"IS_COPY = not __file__.startswith({str(own_modules)!r})"
    )
    node = cluster.add_node(num_cpus=0, object_store_memory=10**8)
    places, before = observers.WhereTheWorkersAre.latest, []

    def lose_the_second_node():
        before.extend(places.values())
        kill_with_descendants(node.all_processes["raylet"][0].process.pid)
        cluster.remove_node(node, allow_graceful=False)

    places.clear()
    monkeypatch.setattr(observers.UntilItBalances, "midway", lose_the_second_node)
    result = balance(
        algo,
        *("workers=ray", f"workers.address={cluster.address}", callback("WhereTheWorkersAre")),
        *("env=my_env:Pole", "env.log_info=[is_copy]"),
    )
    assert fmean(before) == 0.5  # one worker on each node, the second with the shipped modules
    assert max(logged(result, "workers/restarts").values()) >= 1


def test_memory_works_in_worker_processes(workdir):
    """Only acting with memory earns a training return above 0."""
    memory = ["algo=ppo", "env=cue", "model=lstm", "total_steps=12000", "algo.lr=3e-3"]
    # Once the task is solved, standardised advantages are pure noise, and can undo the policy.
    memory += ["algo.normalize_advantages=false", "algo.rollout_steps=32"]
    result = rlrun.train([*memory, "workers=process", *QUIET])
    returns = logged(result, "episode/return")
    assert fmean(value for step, value in returns.items() if step > 10_000) > 0.9
    assert result.eval_return == 1


def test_observations_are_pooled_once_and_reach_the_workers_after_a_resume(workdir):
    seen = observers.Observations.seen
    seen.clear()
    env = ["env=tests.workers.observers:Constant", "num_envs=2", "model.normalize=true"]
    watch = [callback("Observations"), callback("WorkersStatistics"), "log.every=10"]
    first = rlrun.train(["algo=a3c", "workers=process", "total_steps=1000", *env, *watch, *QUIET])
    assert len(seen) == 1000
    pooled = fmean(seen)
    assert min(seen) < pooled < max(seen)

    second = resume(first.run_dir, ["total_steps=1020"])  # one rollout from each worker
    for step in (1010, 1020):
        assert logged(second, "seen/count")[step] == 1000
        assert logged(second, "seen/mean")[step] == pytest.approx(pooled)


def test_an_env_that_raises_in_a_worker_fails_the_run_with_its_traceback(own_modules):
    broken = MY_ENV.replace("*outcome, _ = self.env.step(action)", "outcome = {}['gravity']")
    (own_modules / "my_env.py").write_text(broken)
    (own_modules / "my_helper.py").write_text("IS_COPY = False")
    with pytest.raises(WorkerError, match=r"(?s)^KeyError: 'gravity'.*my_env.py.*in step"):
        rlrun.train(["algo=impala", "env=my_env:Pole", "workers=process", "workers.count=1"])
    (result,) = own_modules.glob("outputs/*/result.json")
    assert json.loads(result.read_text())["status"] == "FAILED"


def test_workers_get_the_secrets_and_the_weights_that_a_callback_loads(
    backend, workdir, monkeypatch
):
    monkeypatch.setenv("KEY", "hunter2")  # after the cluster has started
    observers.LoadsWeights.actions.clear()
    workers = [f"workers={backend['backend']}", *(f"workers.{x}={y}" for x, y in backend.items())]
    env = ["env=tests.workers.observers:Keyed", "+env.kwargs.key=${oc.env:KEY}", "num_envs=1"]
    rounds = ["algo=a2c", "algo.rollout_steps=20", "total_steps=60", callback("LoadsWeights")]
    secret = "+hydra.job.env_set.TOKEN=swordfish"
    rlrun.train([*workers, *env, *rounds, secret, *QUIET, "workers.count=1"])
    assert observers.LoadsWeights.actions == [{0, 1}, {1}, {0}]


def test_no_worker_starts_on_code_that_was_edited_after_the_learner_imported_it(own_modules):
    (own_modules / "my_env.py").write_text(MY_ENV)
    (own_modules / "my_helper.py").write_text("IS_COPY = False")
    importlib.import_module("my_env")
    factory = ActorFactory(compose(["env=my_env:Pole"]), record_steps=False)
    assert pickle.loads(pickle.dumps(factory)).config.values == factory.config.values
    (own_modules / "my_helper.py").write_text("IS_COPY = True")
    with pytest.raises(RunError, match="my_env has been edited"):
        pickle.dumps(factory)

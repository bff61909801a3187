"""Compiling. Generating C++ takes long, so one test does, and the others stop at the graph."""

import inspect
import logging
import sys

import pytest
import torch
from gymnasium.spaces import Box
from torch import nn
from torch.testing import assert_close

import rlrun
from rlrun.algos import A2C, PPO
from rlrun.core.errors import Refusal
from rlrun.wiring.learner import planned_gradient_steps
from tests.cases.toys import Noise
from tests.harness import action_kind, name_of, start
from tests.tracking.stores import copy_empty_store

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def with_a_compiler(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)


@pytest.fixture
def graphs(monkeypatch):
    """Every graph that is traced."""
    traced, real = [], torch.compile

    def backend(graph, inputs):
        traced.append(graph)
        return graph.forward

    def compile_to_python(function, *, options, **settings):
        if settings["backend"] == "inductor":
            settings["backend"] = backend
        return real(function, options={"guard_filter_fn": options["guard_filter_fn"]}, **settings)

    monkeypatch.setattr(torch, "compile", compile_to_python)
    return traced


def both_ways(algo, env, settings, rounds, *words, **more):
    """An eager and a compiled run, which must have learned, and learned the same."""
    runs = []
    for choice in (False, True):
        run = start(algo, env, {"algo.lr": 1e-2, **settings, "compile": choice}, *words, **more)
        before = run.weights()
        runs.append(run.rounds(rounds))
    eager, compiled = runs
    assert (compiled.weights() - before).abs().max() > 1e-2
    assert_close(compiled.weights(), eager.weights(), atol=2e-4, rtol=0)
    return eager, compiled


def is_compiled(started):
    return started.loop.learner.metrics()["learner/compiled"] == 1


def test_an_earlier_run_in_the_process_does_not_change_a_runs_graph(graphs):
    for batch_size in (32, 16, 32):
        start("dqn", "CartPole-v1", {"compile": True, "algo.batch_size": batch_size}).rounds(1)
    first, _, again = graphs
    assert again.code == first.code


@pytest.mark.parametrize(
    ("algo", "env", "expected"),
    [
        ("ppo", "Pendulum-v1", 1),
        ("impala", "Taxi-v4", 1),
        ("impala_softmax", "CartPole-v1", 1),
        ("dqn", "CartPole-v1", 1),
        ("sac", "Pendulum-v1", 1),
        ("td3", "Pendulum-v1", 2),  # with and without the delayed actor
        ("maddpg", "mpe/simple_spread-v4", 1),
    ],
)
def test_the_step_is_one_graph_that_follows_the_schedules(graphs, algo, env, expected):
    _, compiled = both_ways(algo, env, {"total_steps": 108, "algo.lr_end": 0.0}, 6)
    assert is_compiled(compiled)
    assert len(graphs) == expected


class Encoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer, self.gain = nn.Linear(space.shape[0], 8), 1.0

    def forward(self, obs):
        return self.gain * self.layer(obs).sin()


class Anneals(rlrun.Callback):
    def on_learn_on_batch(self, run, batch, update):
        run.model.actor[0].encoder.gain *= 0.5


def test_own_modules_and_memory_are_compiled_for_learning_and_for_acting(graphs):
    settings = {"model.encoder": {"_target_": name_of(Encoder)}, "algo.rollout_steps": 2}
    _, compiled = both_ways("a2c", Noise, settings, 4, "model=gru", callbacks=[Anneals])
    assert is_compiled(compiled)
    assert len(graphs) == 4  # of the two, before and after the gain has moved


class Deep(nn.Sequential):
    def __init__(self, space, depth, last):
        super().__init__(*(Encoder(Box(-1, 1, (8,)) if i else space) for i in range(depth)))
        self.append(getattr(nn, last)())


@pytest.mark.parametrize(
    ("depth", "last", "expected"), [(1, "GELU", 1), (4, "GELU", 2), (4, "SiLU", 1)]
)
def test_only_a_long_chain_that_numpy_cannot_run_acts_through_a_graph(
    graphs, depth, last, expected
):
    encoder = {"_target_": name_of(Deep), "depth": depth, "last": last}
    both_ways("a2c", Noise, {"model.encoder": encoder}, 4)
    assert len(graphs) == expected


class ChangesItsWeights(PPO):
    def learn(self, batch, step):
        self.kl_coef = [0.1, 10.0, 1000.0, 0.5][self.updates]
        self.clip *= 0.5
        self.normalize_advantages = self.updates < 3
        return super().learn(batch, step)

    def surrogate(self, ratio, advantage, clip):
        return (ratio * advantage).clamp(max=self.clip) - self.clip * ratio.square()


def test_a_subclass_changes_its_attributes_while_compiled(graphs):
    settings = {"algo._target_": name_of(ChangesItsWeights), "algo.epochs": 2}
    run = start("ppo", Noise, {**settings, "algo.lr": 1e-2, "compile": True})
    for weight in (0.1, 10, 1000):
        metrics = run.rounds(1).metrics()
        assert metrics["loss/kl"] == pytest.approx(weight * metrics["policy/kl"], rel=1e-4)
        assert metrics["policy/kl"] > 1e-6
    assert is_compiled(run)
    assert len(graphs) == 2  # a number that has changed once is an input from then on
    eager = start("ppo", Noise, {**settings, "algo.lr": 1e-2}).rounds(4)
    assert_close(run.rounds(1).weights(), eager.weights(), atol=2e-4, rtol=0)
    assert (run.algorithm.kl_coef, run.algorithm.clip) == (0.5, 0.0125)


class Counts(rlrun.Callback):
    def __init__(self):
        self.calls, self.weight = 0, 1.0

    def on_loss(self, run, batch, losses):
        self.calls += 1
        self.weight *= 1.1
        size = run.model(batch).value.square().mean()
        run.log({"size": size, "calls": self.calls})
        return {"mine": rlrun.Weighted(size, self.weight)}


def test_a_hook_is_compiled_and_its_side_effects_happen_on_every_step(graphs):
    eager, compiled = both_ways("a2c", Noise, {}, 12, callbacks=[Counts])
    assert is_compiled(compiled)
    assert len(graphs) == 2
    assert vars(compiled.callbacks["Counts"]) == vars(eager.callbacks["Counts"])
    logged = compiled.metrics()
    assert logged["calls"] == 6.5
    assert logged["size"] == pytest.approx(logged["loss_unweighted/mine"])
    assert logged == pytest.approx(eager.metrics(), rel=1e-3)


class Branches(rlrun.Callback):
    def __init__(self):
        self.seen = []

    def on_loss(self, run, batch, losses):
        run.log({"count": 1})
        if losses["value"] > 0:  # the culprit
            self.seen.append(1)


class Appends(Branches):
    def on_loss(self, run, batch, losses):
        self.seen.append(batch.reward)  # the culprit


@pytest.mark.parametrize("callback", [Branches, Appends])
def test_what_cannot_be_traced_runs_eagerly_with_one_notice(graphs, caplog, callback):
    with caplog.at_level(logging.WARNING, "rlrun"):
        _, compiled = both_ways("a2c", Noise, {}, 12, callbacks=[callback])
    lines, first = inspect.getsourcelines(callback)
    culprit = first + next(index for index, line in enumerate(lines) if "culprit" in line)
    [notice] = [record.message for record in caplog.records if record.name == "rlrun"]
    assert f"test_compile.py:{culprit} " in notice
    assert len(compiled.callbacks[callback.__name__].seen) == 12
    assert not is_compiled(compiled)


class NotOneNumber(rlrun.Callback):
    def on_loss(self, run, batch, losses):
        return {"mine": batch.reward}


def test_a_fault_has_the_same_message_when_compiled(graphs):
    with pytest.raises(rlrun.RunError, match="A term is one number"):
        start("a2c", Noise, {"compile": True}, callbacks=[NotOneNumber]).rounds(1)


class MeddlesLate(rlrun.Callback):
    def on_learn_on_batch(self, run, batch, update):
        run.model.actor.requires_grad_(run.steps != 18)
        if run.steps == 54:
            run.model.critic[0].head.register_forward_hook(lambda module, x, y: y + 5)


def test_a_torch_optimiser_late_freezing_and_a_late_hook_work_when_compiled(graphs):
    settings = {"algo.optimizer": {"_target_": "torch.optim.SGD", "momentum": 0.9}, "algo.lr": 0.1}
    _, compiled = both_ways("a2c", Noise, settings, 4, callbacks=[MeddlesLate])
    assert is_compiled(compiled)
    assert len(graphs) == 3  # thawing goes back to the first


def bonus():
    return 1.0


class Replaced(A2C):
    def entropy(self, batch, dist):
        return 0 * dist.entropy() + bonus()


def test_a_function_or_a_method_that_is_replaced_late_is_noticed(graphs, monkeypatch):
    run = start("a2c", Noise, {"algo._target_": name_of(Replaced), "compile": True})
    assert run.rounds(1).metrics()["policy/entropy"] == pytest.approx(1)
    monkeypatch.setitem(globals(), "bonus", lambda: 2.0)
    assert run.rounds(1).metrics()["policy/entropy"] == pytest.approx(2)
    run.algorithm.value_term = lambda batch, value, update: 0 * value + 3
    assert run.rounds(1).metrics()["loss_unweighted/value"] == pytest.approx(3)
    assert is_compiled(run)


def test_a_run_whose_own_encoder_acts_in_numpy_resumes_exactly(graphs, workdir):
    copy_empty_store(workdir / "outputs")
    words = f"algo=a2c ~tuned algo.lr_end=null model.encoder._target_={name_of(Encoder)} num_envs=2"
    words = [*words.split(), "compile=true", "eval.every=0", "eval.episodes=1"]
    whole = rlrun.train([*words, "total_steps=1200"])
    half = rlrun.train([*words, "total_steps=600"])
    resumed = rlrun.resume(half.run_dir, ["total_steps=1200"])
    weights = [list(rlrun.load(one.run_dir).model.parameters()) for one in (whole, resumed)]
    assert_close(*weights, atol=0, rtol=0)


def test_generated_code_matches_eager_and_resumes(workdir, monkeypatch):
    # Inductor reads CXX as it is imported, which an earlier test may have done.
    compiler = "clang++" if sys.platform == "darwin" else "g++"
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (None, compiler))
    copy_empty_store(workdir / "outputs")
    words = "algo=dqn ~tuned algo.warmup_steps=0 model.hidden=[16] algo.epsilon_end=1 eval.every=0"
    words += " algo.lr_end=null"  # a schedule would differ between the two budgets

    def weights(result):
        return list(rlrun.load(result.run_dir).model.parameters())

    eager = rlrun.train([*words.split(), "total_steps=200"])
    half = rlrun.train([*words.split(), "total_steps=100", "compile=true"])
    assert not torch.allclose(weights(half)[0], weights(eager)[0], atol=1e-3)
    whole = rlrun.resume(half.run_dir, ["total_steps=200"])
    assert_close(weights(whole), weights(eager), atol=1e-5, rtol=0)
    assert '"learner/compiled": 1' in (whole.run_dir / "metrics.jsonl").read_text()


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"algo.epochs": 3, "algo.batch_size": 8}),
        ("a2c", {}),
        ("sac", {"algo.warmup_steps": 36}),
    ],
)
def test_the_config_tells_the_number_of_gradient_steps(algo, settings):
    run = start(algo, Noise, {"total_steps": 180, **settings}, actions=action_kind(algo)).train()
    taken = run.loop.learner.metrics()["learner/gradient_steps"]
    assert planned_gradient_steps(run.config.values) == pytest.approx(taken, abs=2)


@pytest.mark.parametrize(
    ("steps", "compiler", "expected"),
    [(20_000, None, False), (2_000_000, None, True), (2_000_000, "no-such-compiler", False)],
)
def test_auto_compiles_a_long_run_where_there_is_a_compiler(monkeypatch, steps, compiler, expected):
    if compiler:
        monkeypatch.setenv("CXX", compiler)
    assert is_compiled(start("a2c", Noise, {"compile": "auto", "total_steps": steps})) == expected


def test_without_a_cache_folder_auto_runs_uncompiled(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert not is_compiled(start("a2c", Noise, {"compile": "auto"}).rounds(1))
    with pytest.raises(Refusal, match="TORCHINDUCTOR_CACHE_DIR"):
        start("a2c", Noise, {"compile": True})


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(Refusal, match=r"C\+\+ compiler.*no-such-compiler"):
        start("ppo", "CartPole-v1", {"compile": True})

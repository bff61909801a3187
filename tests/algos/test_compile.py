"""`compile=true`. Generating C++ takes long, so one test does, and the others stop at the graph."""

import pytest
import torch

import rlrun
from rlrun.core.errors import Refusal
from rlrun.runs.resume import resume
from tests.harness import start
from tests.tracking.stores import copy_empty_store


@pytest.fixture
def graphs(monkeypatch):
    """Every graph that is traced; a graph break is an error."""
    traced, real = [], torch.compile

    def backend(graph, inputs):
        traced.append(graph)
        return graph.forward

    def whole(function, *, options, **settings):
        guards = {"guard_filter_fn": options["guard_filter_fn"]}
        return real(function, backend=backend, fullgraph=True, options=guards, **settings)

    monkeypatch.setattr(torch, "compile", whole)
    return traced


@pytest.mark.parametrize(
    ("algo", "env", "expected"),
    [
        ("ppo", "Pendulum-v1", 1),
        ("a2c", "CartPole-v1", 1),
        ("impala", "Taxi-v4", 1),
        ("impala_softmax", "CartPole-v1", 1),
        ("dqn", "CartPole-v1", 1),
        ("sac", "Pendulum-v1", 1),
        ("td3", "Pendulum-v1", 2),  # with and without the delayed actor
        ("maddpg", "mpe/simple_spread-v4", 1),
    ],
)
def test_the_step_is_one_graph_that_follows_the_schedules(graphs, algo, env, expected):
    settings = {"total_steps": 108, "algo.lr": 1e-2, "algo.lr_end": 0.0}
    eager = start(algo, env, settings).train()
    compiled = start(algo, env, {**settings, "compile": True})
    before = compiled.weights()
    compiled.train()
    assert len(graphs) == expected
    assert (compiled.weights() - before).abs().max() > 1e-2
    torch.testing.assert_close(compiled.weights(), eager.weights(), atol=2e-4, rtol=0)


def test_generated_code_matches_eager_and_resumes(workdir):
    copy_empty_store(workdir / "outputs")
    words = "algo=dqn ~tuned algo.warmup_steps=0 model.hidden=[16] algo.epsilon_end=1 eval.every=0"

    def weights(result):
        return list(rlrun.load(result.run_dir).model.parameters())

    eager = rlrun.train([*words.split(), "total_steps=200"])
    half = rlrun.train([*words.split(), "total_steps=100", "compile=true"])
    assert not torch.allclose(weights(half)[0], weights(eager)[0], atol=1e-3)
    whole = resume(half.run_dir, ["total_steps=200"])
    torch.testing.assert_close(weights(whole), weights(eager), atol=1e-5, rtol=0)


@pytest.mark.parametrize("word", ["model=lstm", "callbacks=[curiosity]"])
def test_what_cannot_be_one_graph_gives_the_same_result(word):
    eager = start("ppo", "CartPole-v1", {}, word).rounds(3)
    asked = start("ppo", "CartPole-v1", {"compile": True}, word).rounds(3)
    assert torch.equal(asked.weights(), eager.weights())


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(Refusal, match=r"C\+\+ compiler.*no-such-compiler"):
        start("ppo", "CartPole-v1", {"compile": True})

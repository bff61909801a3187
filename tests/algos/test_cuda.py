import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from torch import nn
from torch.testing import assert_close

import rlrun
from tests.cases.toys import Noise, Secret, Spaces, action_space
from tests.harness import ALGOS, ON_POLICY, action_kind, name_of, start

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("model", ["mlp", "lstm", "gru"])
@pytest.mark.parametrize("algo", ALGOS)
def test_the_gpu_learns_what_the_cpu_learns(algo, model):
    words = [f"model={model}", "critic=local" if algo == "dqn" else "critic=central"]
    settings = {"model.normalize": True, "algo.optimizer_eps": 1e-2}
    settings |= {"algo.normalize_values": True} if algo in ON_POLICY else {}
    cpu, gpu = (
        start(algo, Secret, settings | {"device": device}, *words, actions=action_kind(algo))
        for device in ("cpu", "cuda")
    )
    for batch in [cpu.collect() for _ in range(3)]:
        np.testing.assert_allclose(gpu.learn(batch).target, cpu.learn(batch).target, atol=5e-3)
    assert_close(gpu.weights().cpu(), cpu.weights(), atol=2e-3, rtol=0)
    assert gpu.rounds(2).evaluator(2).mean == 4


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
def test_images_and_callbacks_run_on_the_gpu(algo):
    space = Dict(view=Box(0, 255, (8, 8, 3), np.uint8), pose=Box(-1, 1, (2,)))
    spaces = {"observations": space, "actions": action_space(action_kind(algo))}
    words = ["model=cnn", "callbacks=[curiosity,grad_flow,log_values]"]
    started = start(algo, Spaces, {"device": "cuda"}, *words, **spaces).rounds(2)
    assert started.metrics()["grad/value/critic"] > 0
    assert np.isfinite(started.agent().value(space.sample()))


class Encoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(space.shape[0], 8), nn.BatchNorm1d(8), nn.Tanh())

    def forward(self, obs):
        return self.layers(obs)


class Cell(nn.Module):
    carry_size = 8

    def __init__(self, inputs):
        super().__init__()
        self.cell = nn.RNNCell(inputs, self.carry_size)

    def forward(self, x, carry):
        carry = self.cell(x, carry)
        return carry, carry


class Penalty(rlrun.Callback):
    calls = 0

    def on_loss(self, run, batch, losses):
        self.calls += 1
        run.log({"reward": batch.reward.mean()})
        return {"mine": rlrun.Weighted(losses["value"].square(), 0.01)}


OWN = {"model.encoder": {"_target_": name_of(Encoder)}, "model.cell": {"_target_": name_of(Cell)}}
SGD = {"algo.optimizer": {"_target_": "torch.optim.SGD", "momentum": 0.9}}


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", OWN),
        ("dqn", OWN | SGD),
        ("sac", {"algo.optimizer": "adamw", "algo.weight_decay": 0.1}),
        ("ppo", OWN | {"compile": True}),
        ("dqn", {"compile": True}),
    ],
)
def test_own_parts_and_the_compiled_step_learn_what_the_cpu_learns(monkeypatch, algo, settings):
    monkeypatch.delenv("CXX", raising=False)
    settings = {"algo.optimizer_eps": 1e-2, "algo.lr": 1e-2, **settings}
    cpu, gpu = (
        start(algo, Noise, settings | own, callbacks=[Penalty], actions=action_kind(algo))
        for own in ({"compile": False}, {"device": "cuda"})
    )
    before = cpu.weights()
    for batch in [cpu.collect() for _ in range(3)]:
        np.testing.assert_allclose(gpu.learn(batch).target, cpu.learn(batch).target, atol=5e-3)
    assert (cpu.weights() - before).abs().max() > 5e-3
    assert_close(gpu.weights().cpu(), cpu.weights(), atol=1e-3, rtol=0)
    assert gpu.callbacks["Penalty"].calls == 3
    assert gpu.loop.learner.metrics()["learner/compiled"] == settings.get("compile", False)
    assert gpu.rounds(1).metrics()["loss/mine"] > 0


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
def test_a_gradient_step_never_waits_for_the_gpu(algo):
    started = start(algo, Noise, {"device": "cuda"}, actions=action_kind(algo)).rounds(1)
    batch = started.collect()
    torch.cuda.set_sync_debug_mode("error")
    try:
        update = started.learn(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(update.target).all()

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from torch.testing import assert_close

from tests.cases.toys import Secret, Spaces, action_space
from tests.harness import ALGOS, ON_POLICY, action_kind, start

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

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rlrun.models.memory import Memory
from tests.cases.toys import Noise, Secret, Team
from tests.harness import ALGOS, ON_POLICY, Spy, action_kind, start, tensors


@given(st.sampled_from(["lstm", "gru"]), st.integers(1, 9), st.integers(0, 10**6), st.floats(0, 1))
def test_the_sequence_pass_equals_the_step_pass_with_resets(cell, steps, seed, resets):
    torch.manual_seed(seed)
    memory, first = Memory(cell, 3, 4), torch.rand(steps, 5) < resets
    x, start_carry = torch.randn(steps, 5, 3), torch.randn(5, memory.carry_size)
    carry, outputs = start_carry, []
    for row, reset in zip(x, first, strict=True):
        output, carry = memory.step(row, carry * ~reset[:, None])
        outputs.append(output)
    passes = memory(x, start_carry, first), torch.stack(outputs)
    assert_close(*passes, atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(one.sum(), list(memory.parameters())) for one in passes]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_a_sequence_runs_in_one_call():
    started, calls = start("ppo", Noise, {}, "model=lstm"), []
    batch = started.collect()
    for module in started.model.modules():
        if isinstance(module, torch.nn.LSTM):
            module.register_forward_hook(lambda module, *_: calls.append(module))
    started.model(batch)
    assert batch.first[1:].any() and len(calls) == len(set(calls)) == 2


@pytest.mark.parametrize("model", ["lstm", "gru"])
@pytest.mark.parametrize("algo", ALGOS)
def test_stored_memory_lets_any_row_start_a_sequence(algo, model):
    started = start(algo, Noise, {}, f"model={model}", actions=action_kind(algo)).scramble()
    started.collect()
    batch = started.collect()
    whole = started.model(batch).value
    assert batch.carry.any()
    for time in range(len(whole)):
        assert_close(started.model(batch[time:]).value, whole[time:], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("model", ["lstm", "gru"])
@pytest.mark.parametrize("algo", ON_POLICY)
def test_a_truncated_episode_bootstraps_with_its_own_memory(algo, model):
    settings = {"num_envs": 1, "algo.rollout_steps": 60}
    started = start(algo, Noise, settings, f"model={model}").scramble()
    batch, agent, expected = started.collect(), started.agent(), []
    for time in range(60):
        if batch.first[time].item():
            agent.reset()
        agent.act(batch.obs.local[time, 0, 0])
        expected.append(agent.value(batch.next_obs.local[time, 0, 0]))
    assert batch.truncated[:-1].any()
    next_value = started.model.next_value(tensors(batch)).detach().flatten()
    np.testing.assert_allclose(next_value, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("batch_size", [4, 12])
@pytest.mark.parametrize(
    ("env", "words"),
    [
        (Noise, ["model=mlp"]),
        (Noise, ["model=lstm"]),
        (Noise, ["model=gru", "model.vf_share_layers=true"]),
        (Team, ["model=lstm", "model.share_agents=false"]),
        (Secret, ["model=gru", "critic=central"]),
    ],
)
def test_ppos_first_ratio_is_one(env, words, batch_size, normalize):
    """With no learning rate every minibatch is the first, in every round."""
    settings = {"algo.lr": 0.0, "algo.batch_size": batch_size, "model.normalize": normalize}
    ratios = []

    class Ratio(Spy):
        def on_loss(self, run, batch, losses):
            log_ratio = run.model(batch).dist.log_prob(batch.action) - batch.log_prob
            ratios.extend(log_ratio.exp()[batch.valid].tolist())

    started = start("ppo", env, settings, *words, callbacks=[Ratio]).scramble().rounds(3)
    assert len(ratios) == sum(batch.valid.sum() for batch in started.callbacks["Ratio"].fresh)
    np.testing.assert_allclose(ratios, 1, atol=1e-5)


def test_asking_for_a_value_leaves_the_agents_memory_alone():
    agent = start("ppo", Noise, {}, "model=lstm", actions="box").scramble().agent()
    obs = np.ones(3, np.float32)
    plain = [agent.act(obs).item() for _ in range(3)]
    agent.reset()
    asked = [(agent.value(obs), agent.value(obs), agent.act(obs).item()) for _ in range(3)]
    assert [action for *_, action in asked] == plain
    assert all(one == again for one, again, _ in asked)
    assert len({value for value, *_ in asked}) == 3

"""Acting is NumPy and learning is torch: these hold the two to one policy."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlrun.core.batch import Obs
from rlrun.core.spec import ActionSpec
from rlrun.policies import sampling
from rlrun.policies.numpy_memory import NumPyMemory
from tests.cases.toys import Noise, Secret, Spaces
from tests.harness import ALGOS, POLICY_GRADIENT, SEED, action_kind, start

ACTIONS = [
    Discrete(3, start=-1),
    MultiDiscrete([2, 4]),
    MultiBinary(3),
    Box(-2, 5, (2, 2)),
    Box(-np.inf, np.inf, (2,)),
    Tuple([Discrete(3), Box(-1, 1, (1,))]),
    Dict(move=Box(0, 1, (2,)), tools=Tuple([Discrete(2), MultiBinary(2)])),
]
MODELS = {
    "plain": {},
    "shared trunk": {"model.vf_share_layers": True, "model.hidden": [8, 8]},
    "normalised": {"model.normalize": True, "model.activation": "relu"},
    "unshared agents": {"model.share_agents": False, "model.normalize": True},
    "shared trunk of each agent": {"model.vf_share_layers": True, "model.share_agents": False},
    "no hidden layer": {"model.hidden": []},
    "unshared agents in torch": {"model.share_agents": False, "model.activation": "elu"},
    "gelu": {"model.activation": "gelu"},
    "layer norm": {"model.layer_norm": True, "model.hidden": [8, 8]},
}


def close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("actions", ACTIONS, ids=str)
@pytest.mark.parametrize("algo", POLICY_GRADIENT)
def test_sampled_actions_have_the_log_probability_that_the_learner_gives_them(algo, actions):
    started = start(algo, Spaces, observations=Box(-1, 1, (3,)), actions=actions).scramble()
    batch = started.rounds(1).collect()
    close(batch.log_prob, started.model(batch).dist.log_prob(torch.tensor(batch.action)))


@pytest.mark.parametrize("env", [Noise, Secret])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac", "td3"])
def test_acting_uses_the_learners_latest_weights(algo, model, env):
    settings = {"algo.lr": 0.01, **MODELS[model]}
    if algo == "dqn":
        settings |= {"model.vf_share_layers": False, "algo.dueling": True}
    started = start(algo, env, settings, actions="discrete" if algo == "dqn" else "box")
    batch = started.scramble(0.1).rounds(2).collect()
    greedy = [started.policy.act(batch.obs[time], None, None).action for time in range(6)]
    close(greedy, started.model(batch).dist.mode())


def test_sacs_sampled_actions_have_the_learners_log_probability():
    started = start("sac", Spaces, observations=Box(-1, 1, (3,)), actions=Box(-3, 3, (2,)))
    batch = started.collect()
    log_prob = started.model(batch).dist.log_prob(torch.tensor(batch.action))
    inside = (np.abs(batch.action) < 0.99).all(-1)
    assert inside.sum() > 6
    close(batch.log_prob[inside], log_prob[inside])


@pytest.mark.parametrize("algo", ["ppo", "impala_softmax", "dqn"])
def test_discrete_actions_are_drawn_as_often_as_their_log_probability_says(algo):
    settings = {"algo.epsilon": 0.3, "algo.epsilon_end": None} if algo == "dqn" else {}
    started = start(algo, Spaces, settings, observations=Box(-1, 1, (3,)), actions=Discrete(4))
    mask = np.tile([True, False, True, True], (40_000, 1, 1))
    obs = Obs(np.ones((40_000, 1, 3), np.float32), mask=mask)
    action, log_prob, _ = started.scramble().policy.act(obs, None, np.random.default_rng(SEED))
    shares = np.bincount(action.ravel(), minlength=4) / len(action)
    assert shares[1] == 0
    np.testing.assert_allclose(shares[action.ravel()], np.exp(log_prob.ravel()), atol=0.012)


@pytest.mark.parametrize("algo", ["ppo", "td3"])
def test_continuous_actions_are_drawn_with_the_policys_spread(algo):
    started = start(algo, Noise, {"algo.noise": 0.05} if algo == "td3" else {}, actions="box")
    spread = 0.05 if algo == "td3" else started.scramble().model.log_std().exp().item()
    obs = Obs(np.zeros((20_000, 1, 3), np.float32))
    drawn = started.policy.act(obs, None, np.random.default_rng(SEED)).action
    noise = (drawn - started.policy.act(obs, None, None).action) / spread
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.04)


def test_warm_up_is_uniform_over_what_is_legal():
    mask = np.tile([True, False, True], (20_000, 1, 1))
    rng = np.random.default_rng(SEED)
    action, log_prob = sampling.uniform(ActionSpec((3,), 1), (20_000, 1), mask, rng)
    np.testing.assert_allclose(log_prob, np.log(1 / 2 * 1 / 2), rtol=1e-5)
    counts, *_ = np.histogram2d(*action[:, 0].T, bins=[3, 4], range=[(0, 3), (-1, 1)])
    np.testing.assert_allclose(counts / 20_000, np.outer([1, 0, 1], [1 / 8] * 4), atol=0.012)


@pytest.mark.parametrize("algo", ALGOS)
def test_an_agent_is_greedy_unless_asked(algo):
    agent, obs = start(algo, Noise, actions=action_kind(algo)).agent(), np.zeros(3, np.float32)
    assert len({str(agent.act(obs)) for _ in range(40)}) == 1
    assert len({str(agent.act(obs, greedy=False)) for _ in range(40)}) > 1


@pytest.mark.parametrize(
    ("env", "words", "in_numpy"),
    [
        (Noise, ["model=lstm"], True),
        (Noise, ["model=gru", "model.vf_share_layers=true", "model.layer_norm=true"], True),
        (Secret, ["model=lstm", "model.critic.cell=gru", "model.normalize=true"], True),
        (Noise, ["model=gru", "model.activation=gelu"], False),
        (Secret, ["model=lstm", "critic=central"], False),
    ],
)
def test_a_step_with_memory_gives_what_the_model_does(env, words, in_numpy):
    started = start("ppo", env, {}, *words).scramble().rounds(1)
    batch, fast = started.collect(), started.policy._fast
    cell = started.model.roles[started.model.trunk_of["critic"]][0].cell
    moved = torch.randn_like(cell.rnn.bias_hh_l0)
    changes = [
        lambda: None,
        lambda: setattr(cell.rnn.bias_hh_l0, "data", moved),
        lambda: cell.register_forward_hook(lambda module, given, result: (result[0], -result[1])),
    ]
    for change in changes:
        change()
        assert fast.applies()
        assert isinstance(fast._numpy, NumPyMemory) == (in_numpy and change is not changes[-1])
        given = batch.obs[3], batch.carry[3]
        expected = started.model.step("actor", *fast.tensors(*given))
        for array, tensor in zip(fast(*given), expected, strict=True):
            close(array, tensor[0])

"""A user's subclass of an algorithm or of its model works with every method."""

import numpy as np
import pytest
import torch

from rlrun.algos import DQN, PQN, SAC, TD3
from rlrun.models.actor_q import ActorQ
from rlrun.models.q_network import QNetwork
from tests.cases.toys import Noise, Team
from tests.harness import start
from tests.methods.setting import Relay

HERE = "tests.methods.test_own_parts"
METHODS = {
    "rainbow": ("rainbow", Noise, "discrete", []),
    "qmix": ("qmix", Team, "discrete", ["algo.quantiles=3"]),
    "pqn": ("pqn", Team, "discrete", ["critic=central"]),
    "discrete sac": ("sac", Team, "discrete", ["critic=central"]),
    "tqc": ("sac", Noise, "box", ["algo.quantiles=3"]),
    "td3": ("td3", Team, "box", ["critic=central"]),
}
PARENTS = {"rainbow": DQN, "qmix": DQN, "pqn": PQN, "sac": SAC, "td3": TD3}


class Myopic:
    def next_value(self, batch):
        return torch.zeros_like(super().next_value(batch))


MyopicDQN, MyopicPQN, MyopicSAC, MyopicTD3 = (
    type(f"Myopic{parent.__name__}", (Myopic, parent), {}) for parent in (DQN, PQN, SAC, TD3)
)


@pytest.mark.parametrize("method", METHODS)
def test_one_override_of_next_value_changes_the_target(method):
    algo, env, actions, words = METHODS[method]
    settings = {"algo._target_": f"{HERE}.Myopic{PARENTS[algo].__name__}"}
    settings |= {"algo.q_lambda": 0.0} if algo == "pqn" else {}
    kwargs = {"lives": (3, 3)} if env is Team else {}
    started = start(algo, env, settings, *words, actions=actions, **kwargs)
    batch = started.collect()
    np.testing.assert_allclose(started.learn(batch).target, batch.reward, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_model_that_must_be_called_whole_learns_the_same_with_memory(method):
    algo, env, actions, words = METHODS[method]

    def learned(hooked):
        env_class = Relay if env is Team else env
        started = start(algo, env_class, {}, "model=gru", "model.memory=4", *words, actions=actions)
        batch = started.collect()
        for model in {started.model, started.algorithm.target} - {None} if hooked else []:
            model.register_forward_hook(lambda *_: None)
        update = started.learn(batch)
        return update.value[batch.valid], update.target[batch.valid]

    np.testing.assert_allclose(learned(True), learned(False), atol=1e-5)


class HigherQ(QNetwork):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.level = torch.nn.Parameter(torch.tensor(100.0))

    def output(self, obs, carry, first):
        output = super().output(obs, carry, first)
        output.q = output.q + self.level
        return output


class HigherDQN(DQN):
    def make_model(self, setup):
        return HigherQ(setup.spec, setup.model, dueling=False, quantiles=self.quantiles)


@pytest.mark.parametrize("quantiles", [None, 3])
def test_dqn_learns_the_q_that_its_model_gives(quantiles):
    plain, higher = (
        start("dqn", Noise, {"algo._target_": target, "algo.quantiles": quantiles})
        for target in ("rlrun.algos.DQN", f"{HERE}.HigherDQN")
    )
    batch = plain.collect()
    before, after = plain.learn(batch), higher.learn(batch)
    np.testing.assert_allclose(after.value - before.value, 100, atol=1e-4)
    np.testing.assert_allclose(after.target - before.target, 90 * ~batch.terminated, atol=1e-4)


def test_the_target_follows_a_models_own_parameter():
    started = start("dqn", Noise, {"algo._target_": f"{HERE}.HigherDQN", "algo.target_every": 1})
    level = started.rounds(1).model.level.item()
    assert started.rounds(1).algorithm.target.level.item() == level != 100


class NarrowActor(ActorQ):
    def output(self, obs, carry, first):
        output = super().output(obs, carry, first)
        output.dist.log_std = output.dist.log_std - 10
        return output


class NarrowSAC(SAC):
    def make_model(self, setup):
        return NarrowActor(setup.spec, setup.model, stochastic=True, critics=2)


def test_sac_learns_the_policy_that_it_acts_by():
    settings = {"algo._target_": f"{HERE}.NarrowSAC", "num_envs": 30}
    started = start("sac", Noise, settings, actions="box")
    batch = started.collect()
    started.learn(batch)
    assert batch.log_prob.mean() > 8
    assert started.metrics()["policy/entropy"] == pytest.approx(-batch.log_prob.mean(), abs=0.4)


@pytest.mark.parametrize(
    ("algo", "actions", "key", "value", "likeliest"),
    [("dqn", "discrete", "epsilon", 0.2, 0.9), ("td3", "box", "noise", 0.01, 39.89)],
)
def test_exploration_that_an_algorithm_changes_travels_with_the_weights(
    algo, actions, key, value, likeliest
):
    learner, worker = (start(algo, Noise, {"num_envs": 10}, actions=actions) for _ in range(2))
    setattr(learner.algorithm, key, value)
    worker.policy.load_weights(learner.rounds(1).policy.weights())
    assert np.exp(worker.collect().log_prob.max()) == pytest.approx(likeliest, rel=0.01)

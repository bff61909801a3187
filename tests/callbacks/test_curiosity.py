import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from tests.cases.toys import Chain, Spaces, Team, Toy, action_space
from tests.harness import ALGOS, Spy, action_kind, start


@pytest.mark.parametrize(
    ("algo", "actions"), [("ppo", "box"), *((algo, action_kind(algo)) for algo in ALGOS)]
)
def test_the_bonus_is_learned_from_and_logged_apart_from_the_return(algo, actions):
    started = start(algo, Team, {}, "callbacks=[curiosity]", callbacks=[Spy], actions=actions)
    metrics, spy = started.rounds(1).metrics(), started.callbacks["Spy"]
    for batch in (spy.fresh[0], spy.learned[0][0]):
        bonus = batch.extras["intrinsic_reward"]
        np.testing.assert_array_equal(bonus > 0, batch.valid)
        np.testing.assert_allclose(batch.reward, batch.valid + bonus)
    mean = spy.fresh[0].extras["intrinsic_reward"][spy.fresh[0].valid].mean()
    assert metrics["curiosity/intrinsic_reward"] == pytest.approx(mean)
    assert (metrics["episode/return"], metrics["episode/team_return"]) == (3.5, 7)
    assert started.evaluator(1).mean == 3.5


class Echo(Toy):
    """Observes the last action."""

    last = 0.0

    def reward(self, action):
        self.last = float(np.ravel(action)[0])
        return 0.0

    def observe(self):
        return np.array([self.last], np.float32)


@pytest.mark.parametrize("actions", ["discrete", "box"])
def test_what_is_predictable_stops_being_interesting(actions):
    settings = {"algo.lr": 0.0, "callbacks.curiosity.lr": 0.003, "num_envs": 8}
    started = start("a2c", Echo, settings, "callbacks=[curiosity]", actions=actions)
    first = started.rounds(1).metrics()
    started.rounds(60).metrics()
    last = started.rounds(5).metrics()
    assert last["curiosity/intrinsic_reward"] < first["curiosity/intrinsic_reward"] / 4
    assert last["loss/curiosity_inverse"] < first["loss/curiosity_inverse"] - 0.1


def test_with_no_bonus_curiosity_leaves_the_agents_networks_alone():
    curious = start("a2c", Chain, {"callbacks.curiosity.scale": 0.0}, "callbacks=[curiosity]")
    plain = start("a2c", Chain)
    for role in ("actor", "critic"):
        assert torch.equal(curious.rounds(1).weights(role), plain.rounds(1).weights(role))


@pytest.mark.parametrize("model", ["cnn", "lstm"])
def test_curiosity_takes_images(model):
    spaces = {"observations": Box(0, 255, (7, 7, 3), np.uint8), "actions": action_space("discrete")}
    started = start("ppo", Spaces, {}, f"model={model}", "callbacks=[curiosity]", **spaces)
    assert started.rounds(1).metrics()["grad_norm/curiosity"] > 0

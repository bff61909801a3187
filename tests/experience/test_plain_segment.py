"""The quick way of collecting gives exactly what stepping the pool gives."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from rlrun.core.errors import RunError
from rlrun.envs.pools import action_log
from rlrun.envs.pools.segment import PlainSegment
from rlrun.envs.spaces.checks import LOOKS
from rlrun.experience import collector
from tests.harness import start


class Walk(gymnasium.Env):
    """It reuses one array, ends episodes in both ways, and from step `at` on gives `fault`."""

    def __init__(self, shape=(3,), dtype="float64", fault=None, at=LOOKS + 9):
        self.observation_space, self.action_space = Box(0, 255, tuple(shape), dtype), Discrete(3)
        self._obs, self._fault, self._left = np.zeros(shape, dtype), fault, at

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self._obs[:] = self.np_random.integers(9)
        return self._obs, {}

    def step(self, action):
        self._obs += action
        self._left -= 1
        draws = self.np_random.random(3)
        result = [self._obs, draws[0], bool(draws[1] < 0.15), draws[2] < 0.15, {"x": 1}]
        if self._fault and self._left <= 0:
            place, value = FAULTS[self._fault]
            result[place] = value
        return tuple(result)


FAULTS = {
    "nan": (0, np.array([0, np.nan, 0])),
    "one_number": (0, np.ones(1)),  # which an assignment would broadcast
    "text": (0, ["1", "2", "3"]),
    "reward": (1, float("inf")),
    "no_reward": (1, None),
    "flag": (2, 0.5),
    "late_mask": (4, {"action_mask": np.array([0, 1, 1])}),
}
IMAGES = {"env.kwargs": {"shape": [16, 16, 1], "dtype": "uint8"}}


@pytest.fixture
def both_ways(monkeypatch):
    def run(play):
        made, build = [], PlainSegment.__init__
        monkeypatch.setattr(PlainSegment, "__init__", lambda *x: (made.append(1), build(*x))[1])
        quick = play()
        assert made
        monkeypatch.setattr(collector, "plain_segment", lambda envs, rows: None)
        return quick, play()

    return run


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("ppo", Walk, {}),
        ("ppo", Walk, {"algo.rollout_steps": 1, "model.normalize": True}),
        ("ppo", Walk, IMAGES),
        ("ppo", "Pendulum-v1", {"model.sde": True}),
        ("dqn", "CartPole-v1", {"num_envs": 1}),
        ("dqn", Walk, {"algo.epsilon": 0.2, "algo.epsilon_end": None, "algo.dueling": True}),
        ("a2c", Walk, {"num_envs": 100}),
        ("sac", "Pendulum-v1", {}),
        ("impala_softmax", Walk, {}),
    ],
)
def test_the_rollouts_and_the_saved_state_are_the_same(algo, env, settings, both_ways, monkeypatch):
    monkeypatch.setattr(action_log, "MOST_STEPS", LOOKS + 149)  # the last rollout wraps round

    def play():
        workers = start(algo, env, {"seed": 3, **settings}).loop.workers
        rollouts, rows = [], 0
        while rows < LOOKS + 150:
            rollout = workers.collect(rows)
            rows += len(rollout.batch.valid)
            columns = {name: (x.dtype, x.copy()) for name, x in rollout.batch.columns().items()}
            rollouts.append((columns, rollout.steps, rollout.events))
            for column in rollout.batch.columns().values():  # as a callback might
                column[:] = 0
        return rollouts, workers.state_dict()

    quick, usual = both_ways(play)
    assert any(events for *_, events in quick[0])
    np.testing.assert_equal(quick, usual)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_policys_own_way_of_choosing_is_kept(algo):
    started = start(algo, Walk, {"algo.rollout_steps": LOOKS})
    started.collect()
    started.policy.choose = lambda outputs, obs, rng: (np.full((3, 1, 1), 2), np.zeros((3, 1)))
    assert started.loop.workers._collectors[0].envs.is_plain()
    assert (started.collect().action == 2).all()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_the_same_error_at_the_same_step(fault, both_ways):
    def play():
        settings = {"seed": 3, "algo.rollout_steps": LOOKS, "env.kwargs": {"fault": fault}}
        workers = start("ppo", Walk, settings).loop.workers
        workers.collect(0)
        with pytest.raises(RunError) as caught:
            workers.collect(0)
        return str(caught.value), caught.value.step

    quick, usual = both_ways(play)
    assert quick == usual
    assert quick[0].startswith("Env 0, ")

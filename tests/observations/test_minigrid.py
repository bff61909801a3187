import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from rlrun.core.errors import RunError
from rlrun.envs.minigrid import OneHotView
from rlrun.migrations.observations import migrate_config
from tests.harness import start

pytest.importorskip("minigrid")
FETCH = "MiniGrid-Fetch-5x5-N2-v0"
VIEW = Box(0, 1, (7, 7, 20), np.uint8)


# PutNear has no version here, since MiniGrid has replaced v0 by v1.
@pytest.mark.parametrize("task", [FETCH, "MiniGrid-PutNear-6x6-N2", "BabyAI-MiniBossLevel-v0"])
def test_missions_that_differ_are_seen_to_differ(task):
    env = OneHotView(gymnasium.make(task))
    seen = set()
    for seed in range(40):
        obs, _ = env.reset(seed=seed)
        assert env.observation_space.contains(obs)
        seen.add((env.unwrapped.mission, tuple(obs["mission"])))
    assert len(seen) == len({text for text, _ in seen}) == len({code for _, code in seen}) > 10


@pytest.mark.parametrize("task", ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-ObstructedMaze-1Dl-v0"])
def test_a_fixed_mission_is_dropped(task):
    assert OneHotView(gymnasium.make(task)).observation_space.keys() == {"direction", "image"}


def test_a_mission_that_changes_undeclared_is_an_error():
    env = OneHotView(gymnasium.make("MiniGrid-Empty-5x5-v0"))
    env.reset(seed=0)
    env.unwrapped.mission = "avoid the goal"
    with pytest.raises(RunError, match=r"'avoid the goal'.*mission=false"):
        env.step(0)


def test_the_direction_is_shown():
    env = OneHotView(gymnasium.make("MiniGrid-Empty-5x5-v0"))
    assert [env.reset(seed=0)[0]["direction"], env.step(1)[0]["direction"]] == [0, 1]


def test_the_family_trains_on_the_mission():
    preprocessing = {"_target_": "rlrun.envs.minigrid.OneHotView"}
    batch = start("ppo", FETCH, {"env.preprocessing": preprocessing}).rounds(1).collect()
    assert batch.obs.vector.shape[-1] == 4 + 5 + 6 + 2  # directions, wordings, colours, objects
    assert (batch.obs.vector.sum(-1) == 4).all()


def test_a_stored_run_goes_on_without_the_mission():
    name = "rlrun.envs.minigrid.OneHotView"
    values = {"env": {"preprocessing": {"_target_": name}, "wrappers": ["a.B", name]}}
    migrate_config(values)
    assert values["env"]["wrappers"] == ["a.B", values["env"]["preprocessing"]]
    arguments = {key: x for key, x in values["env"]["preprocessing"].items() if key != "_target_"}
    assert OneHotView(gymnasium.make(FETCH), **arguments).observation_space == VIEW

from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from rlrun.config.compose import compose
from rlrun.core.errors import Refusal
from rlrun.core.seeding import stream
from rlrun.envs import atari
from rlrun.envs.making.make import make_envs
from rlrun.wiring.envs import training_pool
from tests.envs.test_rebuilding import play, through_json
from tests.envs.test_scores import CLIP
from tests.envs.toys import random_action, step
from tests.harness import SEED, start

gymnasium.register_envs(ale_py)
pytestmark = pytest.mark.usefixtures("workdir")  # MuJoCo writes a log where it runs


def family(*words, count=1):
    return make_envs(compose(list(words)).values["env"], range(count), seed=0)


def test_atari_frames_are_those_of_gymnasiums_wrappers():
    ours = atari.preprocess(gymnasium.make("ALE/Pong-v5"), fire_on_reset=False)
    theirs = FrameStackObservation(
        AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1)), 4
    )
    assert (ours.reset(seed=1)[0] == theirs.reset(seed=1)[0]).all()
    for action in np.random.default_rng(0).integers(6, size=80):
        mine, other = ours.step(action), theirs.step(action)
        assert (mine[0] == other[0]).all()
        assert mine[1:] == other[1:]


class Recorded:
    """An emulator that notes every frame's button."""

    def __init__(self, ale):
        self.ale, self.pressed = ale, []

    def __getattr__(self, name):
        return getattr(self.ale, name)

    def act(self, action):
        self.pressed.append(action)
        return self.ale.act(action)


@pytest.mark.slow
def test_atari_learns_from_signs_and_lives_and_reports_the_whole_game():
    envs = family("env=atari", "env.id=SpaceInvadersNoFrameskip-v4", "env.preprocessing.noop_max=0")
    assert (envs.time_limit, envs.spec.obs.local_shape) == (108_000, (4, 84, 84))
    frames = envs.envs[0].env
    frames.ale = emulator = Recorded(frames.ale)
    random, outcomes = np.random.default_rng(0), []
    while not (outcomes and outcomes[-1].episodes):
        outcomes.append(envs.step(random_action(envs, random)))

    raw = gymnasium.make("SpaceInvadersNoFrameskip-v4", full_action_space=True)
    raw.reset(seed=envs._seeds[0])
    score = 0
    for button in [1] * 4 + [3] * 4 + [action.value for action in emulator.pressed]:  # FIRE, RIGHT
        _, reward, over, _, _ = raw.step(button)
        score += reward
        if over:
            break
    (game,) = outcomes[-1].episodes
    assert over
    assert (game.mean_return, game.length) == (score, len(outcomes))
    assert {outcome.reward.item() for outcome in outcomes} == {0, 1}
    assert score >= 5 * sum(outcome.reward.item() for outcome in outcomes)
    assert sum(outcome.terminated.item() for outcome in outcomes) == 3


@pytest.mark.slow
def test_atari_is_seeded_once_and_still_resumes_exactly():
    original, rebuilt = (family("env=atari", "env.id=ALE/Breakout-v5") for _ in range(2))
    seeds = list(original._seeds)
    assert any(play(original, 330, 0)[4::5])  # a game has ended
    assert original._seeds == seeds
    assert rebuilt.load_state_dict(through_json(original.state_dict()))
    assert play(rebuilt, 40, 1) == play(original, 40, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env=atari", "env.id=CartPole-v1"], "needs one ALE game"),
        (["env=atari", "env.preprocessing.stack_size=0"], "stack_size=0"),
        (["env=atari", "+env.kwargs.frameskip=2"], "env.preprocessing.frame_skip"),
        (["env=minigrid", "env.id=CartPole-v1"], "needs a MiniGrid task"),
    ],
)
def test_a_family_refuses_what_it_cannot_serve(words, message):
    with pytest.raises(Refusal, match=message):
        family(*words)


def test_minigrids_view_loses_nothing():
    envs = family("env=minigrid")
    view, codes = envs.obs.local[0, 0], envs.envs[0].unwrapped.gen_obs()["image"]
    parts = np.split(view, [11, 17], -1)
    assert (np.stack([part.argmax(-1) for part in parts], -1) == codes).all()
    assert (view.sum(-1) == 3).all()
    assert (envs.time_limit, envs.spec.obs.images[0].channels_last) == (250, True)


@pytest.mark.parametrize(("name", "shape"), [("mujoco", (17,)), ("minatar", (10, 10, 4))])
def test_the_other_families_step(name, shape):
    assert step(family(f"env={name}")).next_obs.local.shape == (1, 1, *shape)


@pytest.mark.parametrize(
    ("name", "task"), [("mujoco", "Hopper-v5"), ("minigrid", "MiniGrid-Empty-Random-5x5-v0")]
)
def test_returns_are_those_of_an_independent_loop(name, task):
    settings = {"env.wrappers": [{**CLIP, "max_reward": 0.01}], "eval.epsilon": 1.0, "num_envs": 1}
    started, games = start("ppo", task, settings, f"env={name}"), {}

    def watch(envs):
        games[envs.ids[0]] = envs

    evaluation, env, returns = started.evaluator(8, watch=watch), gymnasium.make(task), []
    for number, length in enumerate(evaluation.lengths):
        env.reset(seed=int(stream(SEED, "evaluation", number).integers(2**31 - 1)))
        envs = games[number]
        actions = envs.codec.action_layouts[0].decode_many(
            envs.actions.between(0, length, slice(None))[:, 0]
        )
        steps = [env.step(action) for action in actions]
        assert [any(result[2:4]) for result in steps] == [False] * (length - 1) + [True]
        returns.append(sum(result[1] for result in steps))
    assert evaluation.returns == pytest.approx(returns)
    assert max(returns) > 0.01


@pytest.mark.parametrize(
    "name", sorted(x.stem for x in Path(__file__).parents[2].glob("conf/env/*.yaml"))
)
@pytest.mark.slow
def test_every_shipped_env_starts_a_new_run_with_no_extra_key(name):
    envs = training_pool(compose([f"env={name}"]).values, [0], is_new=True)
    envs.step(random_action(envs, np.random.default_rng(0)))
    assert (envs.notices, envs.episode_so_far(0).unclear) == ([], "")

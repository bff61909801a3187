"""A replay strategy in which the user writes the loop."""

import numpy as np
import pytest

import rlrun
from rlrun import Refusal, RunError
from tests.experience.test_until_success import Script, stored, summary
from tests.harness import OFF_POLICY, Spy, action_kind, name_of, start


class Retry(rlrun.Search):
    def search(self, env):
        steps = [env.step(env.act())]
        while not (steps[-1].info["success"] or steps[-1].ended):
            steps.append(env.step(env.act()))
        self.keep(env, steps)

    def keep(self, env, steps):
        env.store(steps[-1])


class Fold(Retry):
    def keep(self, env, steps):
        env.store(steps[-1], start=steps[0])


class OwnNumbers(Retry):
    def keep(self, env, steps):
        env.store(steps[-1], start=steps[0], reward=len(steps), discount=0.5)


def searching(strategy, settings=None, *words, algo="dqn", **env_kwargs):
    settings = {"num_envs": 1, "algo.rollout_steps": 1, **(settings or {})}
    settings["replay._target_"] = name_of(strategy)
    return start(algo, Script, settings, *words, callbacks=[Spy], **env_kwargs)


@pytest.mark.parametrize(
    ("strategy", "row", "acted"),
    [
        (Retry, [2, 5, 3, 0.9, 0], 2),
        (Fold, [0, 2.15, 3, 0.729, 0], 0),
        (OwnNumbers, [0, 3, 3, 0.5, 0], 0),
    ],
)
@pytest.mark.parametrize("algo", OFF_POLICY)
def test_a_search_stores_what_it_chooses(algo, strategy, row, acted):
    started = searching(strategy, algo=algo, actions=action_kind(algo)).rounds(1)
    executed = started.callbacks["Spy"].steps[acted].action
    assert (summary(started), started.run.steps, started.algorithm.updates) == ([row], 3, 2)
    assert stored(started).action.item() == pytest.approx(np.ravel(executed)[0])
    assert started.loop.replay.metrics() == {"replay/stored": 1, "replay/rejected": 2}


def test_envs_take_turns_and_the_budget_ends_a_search():
    started = searching(Retry, {"num_envs": 2, "total_steps": 10}, "replay=prioritized").train()
    assert [step.env for step in started.callbacks["Spy"].steps] == [0, 0, 0, 1, 1, 1, 0, 1, 0, 0]
    assert [row[1] for row in summary(started)] == [5, 5, 7, 7]


class OwnAction(rlrun.Search):
    def search(self, env):
        env.act()
        env.store(env.step(np.array([0.25], np.float32)))


class EditedAction(rlrun.Search):
    def search(self, env):
        action = env.act()
        action[:] = 0.25
        env.store(env.step(action))


class TooLarge(rlrun.Search):
    def search(self, env):
        env.store(env.step(np.array([3.0], np.float32)))


@pytest.mark.parametrize(
    ("strategy", "action"), [(OwnAction, 0.25), (EditedAction, 0.25), (TooLarge, 1)]
)
def test_the_users_own_action_is_the_one_executed_and_stored(strategy, action):
    started = searching(strategy, algo="td3", actions="box").rounds(1)
    assert stored(started).action.item() == started.callbacks["Spy"].steps[0].action == action


class Idle(rlrun.Search):
    def search(self, env):
        env.act()


class Backwards(Retry):
    def keep(self, env, steps):
        env.store(steps[0], start=steps[-1])


class AcrossEpisodes(rlrun.Search):
    def search(self, env):
        steps = [env.step(env.act()) for _ in range(5)]
        env.store(steps[-1], start=steps[0])


class NanReward(Retry):
    def keep(self, env, steps):
        env.store(steps[-1], reward=np.nan)


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        (Idle, "without a step"),
        (Backwards, "no later"),
        (AcrossEpisodes, "one episode"),
        (NanReward, "finite numbers"),
    ],
)
def test_a_search_that_makes_no_sense_is_a_named_error(strategy, cause):
    with pytest.raises(RunError, match=cause):
        searching(strategy).rounds(1)


@pytest.mark.parametrize(
    ("word", "cause"), [("model=lstm", "recurrent"), ("replay.n_step=2", "n_step=2")]
)
def test_a_search_is_refused_where_gaps_matter(word, cause):
    with pytest.raises(Refusal, match=cause):
        searching(Retry, {}, word)

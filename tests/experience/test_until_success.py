import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rlrun
from rlrun import Refusal, RunError
from rlrun.config.compose import compose
from tests.cases.toys import Chain, Team, Toy, one_hot
from tests.harness import OFF_POLICY, Spy, action_kind, name_of, set_linear, start


class Script(Toy):
    """Observes the time, and gives these rewards. An attempt succeeds if it earns something."""

    def __init__(
        self, rewards=(-1, -1, 5, 7), actions="discrete", time_limit=False, flag="success"
    ):
        super().__init__(actions)
        self.rewards, self.length, self.is_time_limit = rewards, len(rewards), time_limit
        self.flag = flag

    def observe(self):
        return np.array([self.time], np.float32)

    def reward(self, action):
        return float(self.rewards[self.time])

    def info(self):
        return {self.flag: self.rewards[self.time - 1] > 0} if self.time else {}


class Doors(gymnasium.Env):
    """Three doors and six keys. Only key `3 + door` fits; any other changes nothing."""

    observation_space, action_space = Box(0, 1, (4,), np.float32), Discrete(6)

    def __init__(self, forbidden=None, limit=100):
        self.forbidden, self.limit = forbidden, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = self.time = 0
        return one_hot(0, 4), self.mask()

    def step(self, action):
        assert action != self.forbidden
        fits = bool(action == 3 + self.door)
        self.door, self.time = self.door + fits, self.time + 1
        ending = self.door == 3, self.time == self.limit
        return one_hot(self.door, 4), float(fits), *ending, {"success": fits, **self.mask()}

    def mask(self):
        return {} if self.forbidden is None else {"action_mask": np.arange(6) != self.forbidden}


def retrying(env, steps, settings=None, algo="dqn", **env_kwargs):
    """One round of `steps` in each env."""
    settings = {"num_envs": 1, "algo.rollout_steps": steps, **(settings or {})}
    started = start(algo, env, settings, "replay=until_success", callbacks=[Spy], **env_kwargs)
    return started.rounds(1)


def stored(started):
    buffer = started.loop.replay.buffer
    return buffer.transitions(np.arange(len(buffer)))[0]


def summary(started):
    rows = stored(started)
    columns = (rows.obs.local, rows.reward, rows.next_obs.local, rows.discount, rows.terminated)
    return np.stack([column.ravel() for column in columns], 1).astype(float).round(4).tolist()


@pytest.mark.parametrize(
    ("keep", "row", "acted"), [("last", [2, 5, 3, 0.9, 0], 2), ("fold", [0, 2.15, 3, 0.729, 0], 0)]
)
@pytest.mark.parametrize("algo", OFF_POLICY)
def test_three_attempts_become_one_transition(algo, keep, row, acted):
    started = retrying(Script, 4, {"replay.keep": keep}, algo, actions=action_kind(algo))
    spy = started.callbacks["Spy"]
    assert summary(started) == [row, [3, 7, 4, 0.9, 1]]
    assert stored(started).action[0].item() == pytest.approx(np.ravel(spy.steps[acted].action)[0])
    assert (started.run.steps, spy.episodes[0].mean_return) == (4, 10)
    assert started.loop.replay.metrics().items() >= {("replay/stored", 2), ("replay/rejected", 2)}


@pytest.mark.parametrize("time_limit", [False, True])
@pytest.mark.parametrize(("keep", "row"), [("last", [1, -2, 2, 0.9]), ("fold", [0, -2.8, 2, 0.81])])
def test_an_episode_that_ends_on_a_failure_stores_it(keep, row, time_limit):
    started = retrying(Script, 4, {"replay.keep": keep}, rewards=(-1, -2), time_limit=time_limit)
    assert summary(started) == [[*row, not time_limit]] * 2


def test_the_cap_ends_each_search_and_the_user_is_told(caplog):
    started = retrying(Script, 12, {"replay.max_attempts": 3}, rewards=[0] * 20)
    started.loop.replay.finish()
    assert started.loop.replay.metrics()["replay/capped"] == 4
    assert len(started.loop.replay.buffer) == started.algorithm.updates == 0
    assert caplog.text.count("Nothing succeeded in 3 attempts") == 1
    assert "No attempt succeeded" in caplog.text


def test_a_fold_starts_afresh_after_the_cap():
    settings = {"replay.max_attempts": 2, "replay.keep": "fold"}
    assert summary(retrying(Script, 4, settings, rewards=(-1, -1, -1, 5))) == [[2, 3.5, 4, 0.81, 1]]


class Luck(Toy):
    """Every observation is new, and a third of all attempts succeed."""

    length = 7

    def observe(self):
        return self.np_random.random(1, np.float32)

    def info(self):
        return {"success": self.np_random.random() < 1 / 3}


def test_each_env_is_at_its_own_point_in_its_search():
    started = retrying(Luck, 2, {"num_envs": 4, "replay.keep": "fold"}).rounds(13)
    expected = []
    for env in range(4):
        search = []
        for step in (step for step in started.callbacks["Spy"].steps if step.env == env):
            search.append(step)
            if step.info["success"] or step.ended:
                discount = 0.9 ** len(search)
                ends = search[0].obs[0], step.next_obs[0]
                expected.append([ends[0], 10 * (1 - discount), ends[1], discount, step.terminated])
                search = []
    np.testing.assert_allclose(sorted(summary(started)), sorted(expected), atol=2e-4)


def stubborn(forbidden=None, limit=100, **settings):
    """Greedy, and prefers the keys in order: 0, 1 and 2 never fit, and are worth the most."""
    settings |= {"model.hidden": [], "algo.lr": 0.0, "algo.epsilon": 0.0, "algo.epsilon_end": None}
    settings = {"num_envs": 2, "algo.rollout_steps": 5, **settings}
    kwargs = {"forbidden": forbidden, "limit": limit}
    started = start("dqn", Doors, settings, "replay=until_success", callbacks=[Spy], **kwargs)
    for model in (started.model, started.algorithm.target):
        set_linear(model.roles["critic"][0], np.zeros((4, 6)), [100, 90, 80, 3, 2, 1])
    return started


IN_ORDER = [*range(4), *range(5), *range(6)]


@pytest.mark.parametrize("forbidden", [None, 1])
def test_a_greedy_policy_never_repeats_a_failure_in_training_or_evaluation(forbidden):
    started, expected = stubborn(forbidden), [key for key in IN_ORDER if key != forbidden]
    actions = [step.action for step in started.rounds(6).callbacks["Spy"].steps if step.env == 1]
    assert actions[: 2 * len(expected)] == 2 * expected
    evaluation = started.evaluator(3)
    assert (evaluation.returns, evaluation.lengths) == ([3] * 3, [len(expected)] * 3)


def test_failures_are_forgotten_when_an_episode_restarts_on_the_same_observation():
    steps = stubborn(limit=2).rounds(1).callbacks["Spy"].steps
    assert [step.action for step in steps if step.env == 0] == [0, 1, 0, 1, 0]


def test_once_every_action_has_failed_they_are_tried_again():
    steps = stubborn(forbidden=3).rounds(2).callbacks["Spy"].steps
    assert [step.action for step in steps if step.env == 0] == [0, 1, 2, 4, 5] * 2


def test_failed_actions_are_neither_stored_nor_bootstrapped_from():
    started = stubborn(num_envs=1).rounds(3)
    rows = stored(started)
    assert rows.action.ravel().tolist() == [3, 4, 5]
    targets = started.learn(rows[None]).target.ravel()
    assert targets == pytest.approx([1 + 0.9 * 2, 1 + 0.9 * 1, 1])


@pytest.mark.parametrize("with_info", [True, False])
def test_an_agents_value_is_that_of_the_action_it_will_try(with_info):
    agent, env, played = stubborn().agent(), Doors(), []
    obs, info = env.reset()
    for _ in IN_ORDER:
        info = info if with_info else None
        played.append((agent.value(obs, info), agent.value(obs, info), agent.act(obs, info)))
        obs, _, _, _, info = env.step(played[-1][-1])
    worth = [100, 90, 80, 3, 2, 1]
    assert played == [(worth[key], worth[key], key) for key in IN_ORDER]


def test_a_loaded_agent_never_repeats_a_failure(workdir):
    words = ["algo=dqn", "replay=until_success", f"env={name_of(Doors)}", "total_steps=40"]
    agent, env = (
        rlrun.load(rlrun.train([*words, "eval.every=0", "eval.episodes=1"]).run_dir),
        Doors(),
    )
    for _ in range(2):
        agent.reset()
        (obs, info), tried = env.reset(), []
        while env.door < 3 and len(tried) < 18:
            tried.append((env.door, agent.act(obs, info)))
            obs, _, _, _, info = env.step(tried[-1][1])
        assert env.door == 3 and len(set(tried)) == len(tried)


class Lever(Toy):
    def info(self):
        return {"success": True}


def test_an_action_that_succeeds_and_changes_nothing_may_be_repeated():
    greedy = {"algo.epsilon": 0.0, "algo.epsilon_end": None, "algo.lr": 0.0}
    started = retrying(Lever, 4, greedy)
    actions = {step.action for step in started.callbacks["Spy"].steps}
    agent = started.agent()
    assert len(actions | {agent.act(np.ones(1), {"success": True}) for _ in range(3)}) == 1


def earned(step):
    return step.reward > 0


def silent(step):
    return None


@pytest.mark.parametrize(
    "setting", [{"replay.info_key": "ok"}, {"replay.condition": name_of(earned)}]
)
def test_the_condition_is_any_flag_or_a_function(setting):
    assert summary(retrying(Script, 4, setting, flag="ok"))[0] == [2, 5, 3, 0.9, 0]


def test_an_env_that_never_gives_the_flag_is_a_named_error():
    with pytest.raises(RunError, match=r"info\['success'\], which the env never supplied"):
        retrying(Chain, 1000)
    with pytest.raises(RunError, match="never supplied"):
        retrying(Chain, 5).loop.replay.finish()
    with pytest.raises(RunError, match="only ever returned None"):
        retrying(Script, 5, {"replay.condition": name_of(silent)}).loop.replay.finish()


@pytest.mark.parametrize("clash", ["model=lstm", "replay.n_step=3", "algo=ppo"])
def test_what_makes_no_sense_over_gaps_is_refused(clash):
    with pytest.raises(Refusal, match=f"(?s)(?=.*until_success)(?=.*{clash})"):
        compose(["replay=until_success", clash, *([] if "algo" in clash else ["algo=dqn"])])


@pytest.mark.parametrize("env", [Team, "mpe/simple_speaker_listener-v4"])
def test_several_agents_are_refused(env):
    with pytest.raises(Refusal, match="has 2 agents"):
        retrying(env, 1)


def test_a_tournament_discounts_once_for_each_real_step():
    settings = {"env.wrappers": [{"_target_": "rlrun.envs.tournament.Tournament", "group_size": 6}]}
    started = retrying("rlrun.envs.demos.candidates:Candidates", 150, settings)
    rows, steps = stored(started), started.callbacks["Spy"].steps
    real = [step.reward for step in steps if step.info["success"]][: len(rows.reward)]
    assert 3 <= len(real) < len(steps) / 2
    np.testing.assert_allclose(rows.reward.ravel(), real)
    np.testing.assert_allclose(rows.discount, 0.9)

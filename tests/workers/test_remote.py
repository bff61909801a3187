"""Who is asked for what, on a back end in this process whose order of arrival the test sets."""

import itertools
import pickle
from concurrent.futures import Future
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrun.core.errors import Refusal
from rlrun.workers import pool, remote
from rlrun.workers.host import Reply
from tests.workers.fake_actor import Learner, fact

MODES = ["synchronous", "rollouts", "gradients"]


class Scripted:
    """A back end that answers one request whenever the learner waits.

    `turns` picks among the waiting requests, oldest first; `lost` numbers the answers that fail.
    """

    def __init__(self, turns=(0,), lost=()):
        self.turns, self.lost, self.answers = itertools.cycle(turns), lost, itertools.count()
        self.waiting = []

    def open(self):
        pass

    close = open

    def launch(self, make_actor):
        actor = pickle.loads(make_actor)[0]()

        def call(method, *arguments):
            future = Future()
            if method == "work":
                assert all(other is not actor for other, _, _ in self.waiting)
                self.waiting.append((actor, arguments, future))
            else:
                future.set_result(pickle.dumps(Reply(None, None, [])))
            return future

        return mock.Mock(call=call)

    def answer(self):
        actor, (weights, *rest), future = self.waiting.pop(next(self.turns) % len(self.waiting))
        if next(self.answers) in self.lost:
            future.set_exception(EOFError())
        else:
            rollout = actor.work(pickle.loads(weights), *rest)
            future.set_result(pickle.dumps(Reply(rollout, None, [])))


def scripted(backend=None, count=2, **options):
    backend = backend or Scripted()
    with mock.patch.object(remote, "_backend", return_value=backend):
        learner = Learner({"count": count}, **options)
    workers = learner.workers._pool

    def next_arrival():
        if workers._arrivals.empty():
            backend.answer()
        return pool.Pool._next_arrival(workers)

    workers._next_arrival = next_arrival
    return learner


def test_synchronous_rounds_use_current_weights_and_keep_env_order():
    with scripted(Scripted(turns=[-1]), count=3, num_envs=7) as learner:
        for version in range(3):
            rollout = learner.collect()
            assert fact(rollout, "env") == rollout.envs == list(range(7))
            assert [episode.env for episode in rollout.events] == list(range(7))
            assert fact(rollout, "version") == [version] * 7
            assert fact(rollout, "steps") == [35 * version] * 7
            assert rollout.env_seconds == pytest.approx((0 + 3 + 5) / 3)
        assert learner.workers.metrics() == {"workers/policy_lag": 0, "workers/restarts": 0}


def test_impala_workers_act_while_the_learner_learns():
    backend = Scripted()
    with scripted(backend, mode="rollouts") as learner:
        assert fact(learner.collect(), "version") == [0] * 4
        assert learner.workers.metrics()["workers/policy_lag"] == 0
        for version in range(3):
            assert len(backend.waiting) == 2
            assert fact(learner.collect(), "version") == [version] * 4
        assert learner.workers.metrics()["workers/policy_lag"] == 1
        assert "workers/policy_lag" not in learner.workers.metrics()


def test_a_slow_impala_worker_does_not_hold_up_or_shrink_a_batch():
    with scripted(Scripted(turns=[-1]), mode="rollouts") as learner:
        assert [learner.collect().envs for _ in range(2)] == [[2, 3, 2, 3]] * 2


def test_an_a3c_worker_gets_weights_that_include_its_own_gradient():
    with scripted(count=3, num_envs=3, mode="gradients") as learner:
        rollouts = [learner.collect() for _ in range(3)]
        assert learner.workers.metrics()["workers/policy_lag"] == (0 + 1 + 2) / 3
        rollouts += [learner.collect() for _ in range(3)]
        assert learner.workers.metrics()["workers/policy_lag"] == 2
    assert [rollout.envs for rollout in rollouts] == [[0], [1], [2]] * 2
    assert [fact(rollout, "version") for rollout in rollouts] == [[0], [0], [0], [1], [2], [3]]


@pytest.mark.parametrize("mode", MODES)
@given(
    count=st.integers(1, 4),
    more_envs=st.integers(0, 5),
    total=st.integers(1, 200),
    unused=st.integers(0, 2),
    turns=st.lists(st.integers(0, 3), min_size=1),
    lost=st.sets(st.integers(0, 12), max_size=3),
)
def test_the_budget_is_met_whatever_the_order_and_losses(
    mode, count, more_envs, total, unused, turns, lost
):
    envs, backend = count + more_envs, Scripted(turns, lost)
    with scripted(backend, count, mode=mode, num_envs=envs, total_steps=total) as learner:
        learner.weights["unused"] = unused
        for rollout in learner.finish():
            assert fact(rollout, "env") == rollout.envs
        answers = next(backend.answers)
        assert learner.workers.metrics()["workers/restarts"] == sum(n < answers for n in lost)
    assert total <= learner.steps < total + envs


def test_no_worker_repeats_a_generation_after_a_loss_or_a_resume():
    with scripted(Scripted(lost={1})) as first:
        assert fact(first.collect(), "generation") == [0, 0, 1, 1]
    second = scripted()
    second.workers.load_state_dict(first.workers.state_dict())
    with second:
        assert fact(second.collect(), "generation") == [2] * 4
        assert second.workers.metrics()["workers/restarts"] == 1


def test_only_losses_in_a_row_count_against_the_limit():
    with scripted(Scripted(lost={0, 1, 2, 4, 5, 6}), count=1) as learner:
        assert [learner.collect().steps for _ in range(2)] == [20, 20]
        assert learner.workers.metrics()["workers/restarts"] == 6


@pytest.mark.parametrize(
    ("mode", "cores", "jobs", "envs", "expected"),
    [
        ("synchronous", 8, 1, 8, 8),
        ("gradients", 64, 1, 8, 8),
        ("rollouts", 8, 1, 8, 4),
        ("rollouts", 9, 1, 8, 8),
        ("rollouts", 1, 1, 8, 1),
        ("synchronous", 8, 2, 12, 4),
        ("synchronous", 2, 4, 8, 1),
        ("synchronous", 4, 1, 7, 1),
    ],
)
def test_the_default_count_fits_the_cores(monkeypatch, mode, cores, jobs, envs, expected):
    monkeypatch.setattr(remote.joblib, "cpu_count", lambda: cores)
    learner = Learner({"count": None}, mode=mode, num_envs=envs, parallel_jobs=jobs)
    assert learner.workers.count == expected


def test_more_workers_than_envs_are_refused():
    with pytest.raises(Refusal, match=r"workers.count=5 .* num_envs=4"):
        Learner({"count": 5})


def test_a_missing_ray_is_refused_with_the_install_command(monkeypatch):
    monkeypatch.setattr(remote, "find_spec", lambda name: None)
    with pytest.raises(Refusal, match=r'pip install "\.\[ray\]"'):
        Learner({"backend": "ray"})

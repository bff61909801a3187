"""returns.json was computed with rlax 0.1.9; its `method` says how."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlrun.core.returns import gae, vtrace

CASES = json.loads(Path(__file__).with_name("returns.json").read_text())["cases"]
COLUMNS = ("reward", "value", "next_value", "terminated", "truncated")
unit = st.floats(0, 1)


def columns_of(case):
    return [torch.from_numpy(np.array(case[name])) for name in COLUMNS]


@st.composite
def unrolls(draw):
    """`[T, 2, 3]` columns in which `next_value` is the next row's value within an episode."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape, ending = (draw(st.integers(1, 12)), 2, 3), draw(st.sampled_from([0, 0.2, 0.6]))
    reward, value, next_value = rng.normal(size=(3, *shape))
    terminated, truncated = rng.random((2, *shape)) < ending
    next_value[:-1] = np.where((terminated | truncated)[:-1], next_value[:-1], value[1:])
    arrays = (reward, value, next_value, terminated, truncated, rng.lognormal(size=shape))
    return [torch.from_numpy(array) for array in arrays]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_gae_matches_rlax(case):
    advantage = gae(*columns_of(case), gamma=case["gamma"], gae_lambda=case["gae_lambda"])
    close(advantage, case["gae_advantage"])


@pytest.mark.parametrize("case", CASES)
def test_vtrace_matches_rlax(case):
    ratio = torch.from_numpy(np.array(case["rho"]))
    result = vtrace(*columns_of(case), ratio, gamma=case["gamma"], rho_bar=case["rho_bar"], c_bar=1)
    close(result.target, case["vtrace_target"])
    close(result.advantage, case["vtrace_advantage"])


@given(unrolls(), unit)
def test_gae_at_lambda_one_is_the_discounted_return_less_the_value(unroll, gamma):
    reward, value, next_value, terminated, truncated, _ = (x.numpy() for x in unroll)
    returns = np.zeros_like(reward)
    for start, *stream in np.ndindex(reward.shape):
        for time in range(start, len(reward)):
            at = (time, *stream)
            returns[start, *stream] += gamma ** (time - start) * reward[at]
            if terminated[at] or truncated[at] or time == len(reward) - 1:
                tail = 0 if terminated[at] else next_value[at]
                returns[start, *stream] += gamma ** (time - start + 1) * tail
                break
    close(gae(*unroll[:5], gamma=gamma, gae_lambda=1), returns - value)


@given(unrolls(), unit)
def test_gae_at_lambda_zero_is_the_td_error(unroll, gamma):
    reward, value, next_value, terminated, *_ = unroll
    error = reward + gamma * next_value * ~terminated - value
    close(gae(*unroll[:5], gamma=gamma, gae_lambda=0), error)


@given(unrolls(), unit, unit)
def test_on_policy_vtrace_is_gae_with_c_bar_for_lambda(unroll, gamma, c_bar):
    result = vtrace(*unroll[:5], torch.ones_like(unroll[0]), gamma=gamma, rho_bar=1, c_bar=c_bar)
    close(result.target - unroll[1], gae(*unroll[:5], gamma=gamma, gae_lambda=c_bar))


@given(unrolls(), st.data())
def test_nothing_crosses_the_end_of_an_episode(unroll, data):
    end = data.draw(st.integers(0, len(unroll[0]) - 1))
    unroll[data.draw(st.sampled_from([3, 4]))][end] = True

    def estimates(columns):
        traced = vtrace(*columns, gamma=0.9, rho_bar=2, c_bar=1)
        return torch.stack([gae(*columns[:5], gamma=0.9, gae_lambda=0.9), *traced])

    close(estimates(unroll)[:, : end + 1], estimates([x[: end + 1] for x in unroll]))


@given(unrolls())
def test_estimators_leave_their_arguments_alone(unroll):
    before = [column.clone() for column in unroll]
    gae(*unroll[:5], gamma=0.9, gae_lambda=0.9)
    vtrace(*unroll, gamma=0.9, rho_bar=1, c_bar=1)
    assert all(map(torch.equal, unroll, before))


def test_terminated_wins_over_truncated():
    one, both = torch.ones(1), torch.tensor([True])
    assert gae(one, 0 * one, 100 * one, both, both, gamma=0.9, gae_lambda=1).item() == 1

import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence

from rlrun.core.errors import RunError
from rlrun.envs.tournament import Tournament
from tests.envs.toys import REAL, Counter


def offering(values, mask=None):
    obs = {"observation": np.float32([0]), "candidates": np.float32(values)[:, None]}
    spaces = {"observation": REAL, "candidates": Sequence(REAL, stack=True)}
    if mask:
        obs["action_mask"] = np.int8(mask)
        spaces.update(candidates=Box(0, 9, (len(mask), 1)), action_mask=MultiBinary(len(mask)))
    inner = Counter(
        action_space=Discrete(100),
        observation_space=Dict(spaces),
        observe=lambda t: obs,
        reward=lambda t: 5.0,
    )
    return Tournament(inner, group_size=6)


def pick_largest(env):
    obs, _ = env.reset()
    rows = []
    while not env.unwrapped.received:
        assert env.observation_space.contains(obs)
        scores = np.where(obs["action_mask"], obs["candidates"][:, 0], -np.inf)
        after, reward, _, _, info = env.step(int(scores.argmax()))
        rows.append((obs, reward, info["success"]))
        obs = after
    return rows


@pytest.mark.parametrize(
    ("count", "queries"), [(100, 21), (37, 10), (36, 7), (7, 3), (6, 1), (1, 1)]
)
def test_the_best_candidate_wins_in_the_known_number_of_queries(count, queries):
    values = -1 - np.random.default_rng(count).permutation(count)  # all below the padding's zero
    env = offering(values)
    rows = pick_largest(env)
    assert [row[1:] for row in rows] == [(0, False)] * (queries - 1) + [(5, True)]
    assert env.unwrapped.received == [values.argmax()]


def test_queries_differ_even_among_equal_candidates():
    seen = [obs["queries_left"].item() for obs, *_ in pick_largest(offering(np.ones(100)))]
    assert all(before > after for before, after in itertools.pairwise(seen))
    assert seen[-1] == 0


def test_a_padded_table_offers_only_its_legal_rows():
    env = offering([9, 1, 9, 2], mask=[0, 1, 0, 1])
    assert pick_largest(env)[0][0]["action_mask"].tolist() == [1, 1, 0, 0, 0, 0]
    assert env.unwrapped.received == [3]


def test_padding_cannot_be_chosen():
    env = offering([1, 2])
    env.reset()
    with pytest.raises(RunError, match="padding"):
        env.step(2)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun.experience.priorities import Priorities
from tests.cases.toys import Noise
from tests.experience.test_until_success import Luck
from tests.harness import Spy, start

DRAWS = 20_000


@settings(max_examples=15)
@given(st.sampled_from([1, 5, 32, 33, 1025, 40_000]), st.floats(0, 1), st.integers(0, 2**32))
def test_rows_are_drawn_in_proportion_and_weighted_against_it(capacity, alpha, seed):
    rng, priorities = np.random.default_rng(seed), Priorities(capacity, alpha)
    places = np.unique([capacity - 1, *rng.integers(capacity, size=11)])
    priorities.add(places)
    for _ in range(2):  # the later errors replace the earlier
        errors = rng.uniform(0.1, 10, len(places)) * rng.choice([-1, 1], len(places))
        priorities.update(places, errors)
    chances = np.zeros(capacity)
    chances[places] = np.abs(errors) ** alpha / (np.abs(errors) ** alpha).sum()

    drawn, weights = priorities.sample(DRAWS, 0.7, rng)
    gaps = np.abs(np.bincount(drawn, minlength=capacity) / DRAWS - chances)
    assert (gaps <= 5 * np.sqrt(chances * (1 - chances) / DRAWS)).all()
    expected = chances[drawn] ** -0.7
    np.testing.assert_allclose(weights, expected / expected.max(), rtol=1e-4)


def test_a_new_row_gets_the_highest_priority_and_one_with_no_error_can_be_drawn():
    rng, priorities = np.random.default_rng(0), Priorities(100, alpha=1.0)
    priorities.update(np.array([0]), np.zeros(1))
    assert priorities.sample(3, 1.0, rng)[1].tolist() == [1, 1, 1]
    priorities.update(np.array([1, 2]), np.array([8.0, 4.0]))
    priorities.add(np.array([70]))
    shares = np.bincount(priorities.sample(DRAWS, 1.0, rng)[0]) / DRAWS
    assert shares[[1, 2, 70]] == pytest.approx([0.4, 0.2, 0.4], abs=0.02)


def test_a_run_weights_rows_by_their_td_errors_with_an_annealed_exponent():
    """With no learning rate the errors hold still, and the first batch visits every row."""
    options = {"algo.lr": 0.0, "algo.batch_size": 600, "total_steps": 36}
    options |= {"replay.priority.alpha": 0.5, "replay.priority.beta": 0.4}
    started = start("dqn", Noise, options, "replay=prioritized", callbacks=[Spy]).rounds(1)
    (first, _), (batch, update) = started.callbacks["Spy"].learned
    assert (first.weight == 1).all()
    expected = (np.abs(update.advantage) ** 0.5) ** -0.7
    np.testing.assert_allclose(batch.weight, expected / expected.max(), rtol=5e-3)


@pytest.mark.parametrize("word", ["replay.priority.alpha=0.6", "replay.priority={beta: 0.4}"])
def test_any_writer_takes_priorities(word):
    started = start("dqn", Luck, {}, "replay=until_success", word, callbacks=[Spy]).rounds(2)
    batch, _ = started.callbacks["Spy"].learned[-1]
    assert batch.weight.min() < batch.weight.max() == 1

import math

import numpy as np
import pytest

from tests.cases.toys import Secret
from tests.harness import start
from tests.methods.setting import always, linear, one_step, terms

ENTROPY = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))


def sac(**keys):
    """Of the first two actions it takes 1/4 and 3/4. The third would swamp them, were it legal."""
    started = linear("sac", 3, alpha=0.5, **keys)
    always(started.model, "actor", [0, math.log(3), 50])
    always(started.model, "critic", [1, 5, 1000], [3, 4, 1000])
    always(started.algorithm.target, "critic", [4, 8, 1000], [6, 2, 1000])
    return started


def test_its_terms_are_exact_expectations_over_the_legal_actions():
    started = sac(target_entropy_share=0.5)
    update = started.learn(one_step([1, 1, 0], action=[[1]]))
    target = 1 + 0.9 * (0.25 * 4 + 0.75 * 2 + 0.5 * ENTROPY)
    assert (update.value.item(), update.target.item()) == pytest.approx((4.5, target))
    expected = {
        "value": ((5 - target) ** 2 + (4 - target) ** 2) / 2,
        "policy": -(0.25 * 1 + 0.75 * 4),
        "entropy": -0.5 * ENTROPY,
        "temperature": math.log(0.5) * (ENTROPY - 0.5 * math.log(2)),
    }
    assert terms(started) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("target_entropy", "mask", "excess"),
    [
        (None, None, -0.5 * math.log(3)),
        (None, [1, 0, 0], 0),
        (0.2, [1, 1, 0], ENTROPY - 0.2),
        (1.0, [1, 1, 0], ENTROPY - math.log(2)),
    ],
)
def test_the_target_entropy_is_one_that_the_legal_actions_can_reach(target_entropy, mask, excess):
    started = sac(target_entropy=target_entropy, target_entropy_share=0.5)
    started.learn(one_step(mask))
    assert terms(started)["temperature"] == pytest.approx(math.log(0.5) * excess, abs=1e-6)


def test_the_policy_settles_on_the_softmax_of_q():
    started = linear("sac", alpha=0.5, learn_alpha=False, lr=0.05, critic_lr=0.0)
    always(started.model, "critic", [0, 1], [0, 1])
    for _ in range(150):
        started.learn(one_step())
    (log_probs,) = started.model(np.zeros((1, 1))).dist.log_probs
    assert log_probs.diff().item() == pytest.approx(1 / 0.5, abs=0.02)


def test_a_central_critic_sees_the_other_agents_actions():
    def values(flip):
        started = start("sac", Secret, {}, "critic=central")
        batch = started.collect()
        batch.action[:, :, 0] ^= flip
        return started.learn(batch).value[..., 1]

    assert (values(0) != values(1)).all()

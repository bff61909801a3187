"""A Gaussian policy's standard deviation, and how weights start."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rlrun.core.batch import Obs
from tests.cases.toys import Noise
from tests.harness import SEED, start
from tests.models.test_own_parts import EVERYTHING, VECTOR, model_of


def gaussian(algo, **keys):
    return start(algo, Noise, {f"model.{key}": x for key, x in keys.items()}, actions="box")


@pytest.mark.parametrize(("algo", "dependent"), [("ppo", False), ("ppo", True), ("sac", False)])
def test_the_first_log_std(algo, dependent):
    usual, narrow = (
        gaussian(algo, log_std=x, state_dependent_std=dependent).model(torch.ones(1, 3)).dist
        for x in (0.0, -2.0)
    )
    assert_close((narrow.mean, narrow.log_std), (usual.mean, usual.log_std - 2))


@pytest.mark.parametrize("key", ["state_dependent_std", "sde"])
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_spread_that_depends_on_the_state_is_the_one_drawn_and_learned(algo, key):
    started = gaussian(algo, log_std=-2.0, **{key: True}).rounds(1).scramble(0.1)
    local = np.repeat(np.float32([[[1, 0, 0]], [[-2, 3, 1]]]), 10_000, 0)
    action, log_prob, _ = started.policy.act(Obs(local), None, np.random.default_rng(SEED))
    with torch.no_grad():
        dist = started.model(local[None]).dist
    raw = np.arctanh(action) if algo == "sac" else action
    noise = ((raw - dist.mean.numpy()) / dist.log_std.exp().numpy()).reshape(2, -1)
    assert abs(dist.log_std[0, 0] - dist.log_std[0, -1]) > 1e-3
    np.testing.assert_allclose([noise.mean(1), noise.std(1)], [[0, 0], [1, 1]], atol=0.05)
    inside = np.abs(action[..., 0]) < 0.99
    learned = dist.log_prob(torch.tensor(action[None]))[0]
    np.testing.assert_allclose(log_prob[inside], learned[inside], atol=1e-3)


def test_gsde_repeats_its_noise_until_it_is_due_or_a_rollout_starts():
    started = gaussian("ppo", sde=True, sde_every=3, log_std=-1.0)
    policy, rng, obs = started.policy, np.random.default_rng(SEED), Obs(np.ones((1, 1, 3), "f"))
    actions = [policy.act(obs, None, rng).action.item() for _ in range(4)]
    policy.steps += 4
    actions += [policy.act(obs, None, rng).action.item() for _ in range(2)]
    assert (np.diff(actions) != 0).tolist() == [False, False, True, True, False]
    output = started.model(obs[None])
    assert_close(output.dist.log_std.exp(), np.e**-1 * output.features.norm(dim=-1, keepdim=True))


@pytest.mark.parametrize(
    ("choice", "linear", "convolutions"), [(None, True, False), (True, True, True), (False,) * 3]
)
def test_orthogonal_weights(choice, linear, convolutions):
    def is_orthogonal(layer):
        rows = layer.weight.flatten(1)
        return torch.allclose(rows @ rows.T, 2 * torch.eye(len(rows)), atol=1e-4)

    (actor,) = model_of(EVERYTHING, orthogonal=choice).actor
    conv = next(x for x in actor.modules() if isinstance(x, nn.Conv2d))
    assert (is_orthogonal(actor.hidden[0]), is_orthogonal(conv)) == (linear, convolutions)


@pytest.mark.parametrize(("clip", "expected"), [(10.0, 10), (2.0, 2), (None, 50)])
def test_standardised_observations_are_clipped(clip, expected):
    model = model_of(VECTOR, normalize=True, normalize_clip=clip, hidden=[])
    assert model(torch.tensor([[50.0, -50, 1]])).features.ravel().tolist() == [
        expected,
        -expected,
        1,
    ]

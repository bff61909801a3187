import math

import pytest
import torch
from torch import distributions as reference
from torch.testing import assert_close

from rlrun.core.distributions import Distribution, SquashedGaussian, encode_action
from rlrun.core.spec import ActionSpec
from tests.harness import SEED


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(SEED)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("choices", "continuous"), [((4,), 0), ((3, 2), 0), ((), 2), ((3, 4), 2)])
def test_a_distribution_matches_torchs(choices, continuous, masked):
    spec, options = ActionSpec(choices, continuous), sum(choices)
    outputs, log_std = 2 * torch.randn(5, 3, 2, spec.encoded_size), torch.randn(continuous)
    mask = torch.rand(5, 3, 2, options) < (0.5 if masked else 2)
    for part in mask.split(list(choices), -1):
        part[..., -1] = True
    logits = outputs[..., :options].masked_fill(~mask, -math.inf).split(list(choices), -1)
    parts = [reference.Categorical(logits=part) for part in logits]
    if continuous:
        normal = reference.Normal(outputs[..., options:], log_std.exp())
        parts.append(reference.Independent(normal, 1))
    samples = [part.sample() for part in parts]

    def row(values):
        return torch.cat([value.reshape(5, 3, 2, -1) for value in values], -1)

    dist = Distribution(spec, outputs, mask=mask if masked and options else None, log_std=log_std)
    assert_close(dist.log_prob(row(samples)), sum(map(lambda p, x: p.log_prob(x), parts, samples)))
    assert_close(dist.entropy(), sum(part.entropy() for part in parts))
    assert_close(dist.mode(), row([part.mode for part in parts]))


def test_a_uniform_choice_of_three_and_a_unit_normal_at_its_mean():
    dist = Distribution(ActionSpec((3,), 1), torch.zeros(4), log_std=torch.zeros(1))
    assert dist.log_prob(torch.tensor([2.0, 0.0])).item() == pytest.approx(-2.018, abs=1e-3)


def test_two_legal_actions_among_1400():
    logits, mask = torch.zeros(1400, requires_grad=True), torch.arange(1400) % 700 == 7
    dist = Distribution(ActionSpec((1400,)), logits, mask=mask)
    assert dist.entropy().item() == pytest.approx(0.6931, abs=1e-4)
    (dist.entropy() + dist.log_prob(torch.tensor([7]))).backward()
    assert logits.grad[mask].tolist() == pytest.approx([0.5, -0.5])
    assert not logits.grad[~mask].any()


def test_padded_action_values_count_for_nothing():
    mean, log_std, action = torch.randn(3, 2)
    used = torch.tensor([1.0, 0.0])
    padded = Distribution(ActionSpec((), 2), mean, log_std=log_std, used=used)
    alone = Distribution(ActionSpec((), 1), mean[:1], log_std=log_std[:1])
    assert_close(padded.log_prob(action), alone.log_prob(action[:1]))
    assert_close(padded.entropy(), alone.entropy())
    squashed = SquashedGaussian(mean, log_std, used).sample(action)[1]
    assert_close(squashed, SquashedGaussian(mean[:1], log_std[:1]).sample(action[:1])[1])


def test_the_squashed_gaussian_matches_torchs():
    mean, log_std, noise = torch.rand(3, 50, 2, dtype=torch.float64) * 2 - 1
    normal = reference.Normal(mean, log_std.exp())
    expected = reference.TransformedDistribution(normal, [reference.TanhTransform()])
    dist = SquashedGaussian(mean, log_std)
    action, log_prob = dist.sample(noise)
    assert_close(action, (mean + log_std.exp() * noise).tanh())
    assert_close(log_prob, expected.log_prob(action).sum(-1))
    assert_close(dist.log_prob(action), log_prob)


def test_a_saturated_squashed_gaussian_stays_finite():
    mean = torch.tensor([50.0, -50.0], requires_grad=True)
    dist = SquashedGaussian(mean, torch.zeros(2))
    action, log_prob = dist.sample(torch.zeros(2))
    (log_prob + dist.log_prob(action.detach())).backward()
    assert log_prob.isfinite() and mean.grad.isfinite().all()


def test_a_relaxed_action_is_a_legal_one_hot_sample_with_the_softmaxs_gradient():
    logits = torch.tensor([0.0, math.log(3), 9.0]).repeat(20_000, 1).requires_grad_()
    mask, noise = torch.tensor([True, True, False]), reference.Gumbel(0, 1).sample(logits.shape)
    action = Distribution(ActionSpec((3,)), logits, mask=mask).relaxed(noise)
    assert_close(action, encode_action(ActionSpec((3,)), action.argmax(-1, keepdim=True)))
    assert action.mean(0).tolist() == pytest.approx([0.25, 0.75, 0], abs=0.02)
    soft = (logits + noise)[:, :2].softmax(-1)
    assert_close(*(torch.autograd.grad(x[:, 0].sum(), logits) for x in (action, soft)))

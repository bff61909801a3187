"""Under `compile`, own layers act in NumPy only where that gives what calling them gives."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from rlrun.learning import numpy_backend
from tests.cases.toys import Noise, Secret
from tests.harness import name_of, start

KNOWN = {
    "linear": lambda m, x: x @ m.square + torch.addmm(x, x, m.square, beta=0.5, alpha=3),
    "sums": lambda m, x: (1 - x).add(x.sin(), alpha=2).sub(x.cos(), alpha=3) - (-x) / m.gain,
    "activations": lambda m, x: x.tanh() + F.relu(x) * F.leaky_relu(x, 0.3) + F.elu(x, 0.7),
    "saturating": lambda m, x: (1000 * x).sigmoid() + F.silu(x) + x.clamp(-0.2, 0.3),
    "norms": lambda m, x: m.norm(x) + F.layer_norm(x.view(-1, 2, 4), (2, 4)).flatten(1),
    "pieces": lambda m, x: torch.cat([x[:, 5:], x[:, :5].clone().detach()], -1).clamp(min=0),
    "in place": lambda m, x: m.drop(x).mul_(2).relu_(),
}
OTHER = {
    "an unknown operator": lambda m, x: F.gelu(x),
    "another dtype": lambda m, x: x * (x > 0),
    "a branch on values": lambda m, x: x if x.sum() > 0 else -x,
    "a list that grows": lambda m, x: (m.calls.append(1), x)[1],
    "a buffer that counts": lambda m, x: x + 0 * m.count.add_(1),
    "torch's noise": lambda m, x: x + 0 * torch.rand_like(x),
    "Python's noise": lambda m, x: x * random.uniform(1, 1),
}
FORWARDS = KNOWN | OTHER


class Encoder(nn.Module):
    def __init__(self, space, kind):
        super().__init__()
        self.layer, self.norm = nn.Linear(space.shape[0], 8), nn.LayerNorm(8)
        self.drop, self.square = nn.Dropout(), nn.Parameter(torch.eye(8))
        self.function, self.gain, self.calls = FORWARDS[kind], 2.0, []
        self.register_buffer("count", torch.zeros(()))

    def forward(self, obs):
        return self.function(self, self.layer(obs))


def acting(kind):
    settings = {"model.encoder": {"_target_": name_of(Encoder), "kind": kind}, "compile": False}
    started = start("ppo", Noise, settings, actions="discrete").scramble()
    started.loop.learner.step.compile_acting(3)
    started.policy._fast.compiled = None  # which would need a C++ compiler
    return started, started.model.actor[0].encoder


def is_translated(started):
    return started.policy._fast.chain(3) is not started.policy._fast._numpy


def assert_acts_as_it_learns(started):
    batch = started.collect()
    expected = started.model(batch).dist.log_prob(torch.tensor(batch.action)).detach()
    np.testing.assert_allclose(batch.log_prob, expected, atol=2e-4)


@pytest.mark.parametrize("kind", FORWARDS)
def test_only_what_numpy_can_repeat_is_translated(kind):
    started, _ = acting(kind)
    assert_acts_as_it_learns(started)
    assert is_translated(started) == (kind in KNOWN)


def test_the_cases_use_every_operator(monkeypatch):
    used = set()

    class Noting(dict):
        def __getitem__(self, operator):
            used.add(operator)
            return super().__getitem__(operator)

    monkeypatch.setattr(numpy_backend, "_OPERATORS", Noting(numpy_backend._OPERATORS))
    monkeypatch.setitem(FORWARDS, "all", lambda m, x: sum(f(m, x.clone()) for f in KNOWN.values()))
    assert is_translated(acting("all")[0])
    assert used == set(numpy_backend._OPERATORS)


def test_side_effects_happen_once_in_each_step():
    started, encoder = acting("a list that grows")
    encoder.calls.clear()
    started.collect()
    assert len(encoder.calls) == 6
    started, encoder = acting("a buffer that counts")
    encoder.count.zero_()
    started.collect()
    assert encoder.count == 6


def test_a_copy_of_the_policy_acts_with_weights_of_its_own():
    started, _ = acting("sums")
    obs = started.collect().obs[0]
    assert is_translated(started)
    snapshot, before = copy.deepcopy(started.policy), started.policy.act(obs, None, None).log_prob
    started.scramble()
    np.testing.assert_allclose(snapshot.act(obs, None, None).log_prob, before, atol=1e-5)


def test_agents_that_share_a_network_are_translated_with_their_ids():
    started = start("ppo", Secret, {"model.activation": "elu", "model.normalize": True})
    started.scramble().rounds(1).loop.learner.step.compile_acting(3)
    assert_acts_as_it_learns(started)
    assert is_translated(started)


def test_it_follows_every_change_between_rollouts():
    started, encoder = acting("sums")
    changes = [
        started.scramble,
        lambda: setattr(encoder, "gain", 0.5),
        lambda: setattr(encoder, "gain", -3.0),
        lambda: setattr(encoder.layer.weight, "data", torch.randn_like(encoder.layer.weight)),
        lambda: setattr(encoder.layer, "bias", nn.Parameter(torch.randn(8))),
        lambda: setattr(encoder, "function", KNOWN["norms"]),
        lambda: encoder.layer.register_forward_hook(lambda module, given, result: result.tanh()),
    ]
    for change in [lambda: None, *changes]:
        change()
        assert_acts_as_it_learns(started)
        assert is_translated(started)

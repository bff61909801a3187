"""A chain gives exactly what the model's own `features` and `head` give."""

import pytest
import torch
from torch import nn

from rlrun.models.chain import TorchChain
from rlrun.models.model import Model
from tests.harness import name_of, start


class Encoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(space.shape[0], 8)

    def forward(self, obs):
        return self.layer(obs.view(len(obs), -1)).sin()


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("ppo", "Pendulum-v1", {"model.normalize": True, "algo.normalize_values": True}),
        ("ppo", "Blackjack-v1", {"model.vf_share_layers": True}),
        ("a2c", "CartPole-v1", {"model.encoder": {"_target_": name_of(Encoder)}}),
        ("dqn", "CartPole-v1", {"algo.dueling": True, "model.layer_norm": True}),
        ("sac", "Pendulum-v1", {"model.activation": "gelu"}),
    ],
)
def test_training_gives_the_same_weights_without_it(algo, env, settings, monkeypatch):
    calls, run = [], TorchChain.run
    monkeypatch.setattr(TorchChain, "run", lambda *given: calls.append(1) or run(*given))
    with_chain = start(algo, env, settings).rounds(4).weights()
    assert calls
    monkeypatch.setattr(Model, "_present_chain", lambda self, role: None)
    assert torch.equal(start(algo, env, settings).rounds(4).weights(), with_chain)


@pytest.mark.parametrize("place", ["critic.0.hidden.0", "critic.0.hidden.1", "critic.0.hidden"])
@pytest.mark.parametrize("change", ["hook", "method"])
def test_a_change_in_mid_run_reaches_learning_and_acting(place, change):
    started = start("dqn", "CartPole-v1").rounds(2)
    model, batch = started.model, started.collect()
    module, width = model.get_submodule(place), model.critic[0].size
    if change == "hook":
        module.register_forward_hook(lambda module, given, result: torch.zeros_like(result))
    else:
        module.forward = lambda x: x.new_zeros(len(x), width)
    bias = torch.tensor([0.0, 1e-6])
    model.critic[0].head.bias.data.copy_(bias)
    model.critic[0].head.weight.data.copy_(torch.tensor([[1.0], [-1.0]]))
    assert (model.q_values(batch.map(torch.from_numpy)) == bias).all()
    assert started.policy.act(batch.obs[0], None, None).action.all()

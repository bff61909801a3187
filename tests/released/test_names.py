import importlib
import pkgutil

import pytest
import torch

import rlrun
from rlrun.algos.a2c import A2C
from rlrun.algos.policy_gradient import actor_critic_loss
from rlrun.core.records import Update
from rlrun.core.returns import gae
from rlrun.released.names import MOVED, RENAMED
from tests.cases.toys import Noise
from tests.harness import name_of, start


def test_former_names_lead_to_todays():
    for former, now in RENAMED.items():
        assert pkgutil.resolve_name(f"rlrun.{former}") is pkgutil.resolve_name(f"rlrun.{now}")
    for former, homes in MOVED.items():
        module = importlib.import_module(f"rlrun.{former}")
        for home in homes[:1]:
            own = vars(importlib.import_module(f"rlrun.{home}"))
            assert all(getattr(module, name) is own[name] for name in own if name[0] != "_")
    with pytest.raises(ImportError):
        from rlrun.api.train import no_such_name  # noqa: F401


def test_every_public_name_is_there():
    assert [getattr(rlrun, name).__name__ for name in rlrun.__all__] == rlrun.__all__


class CopiedLoss(A2C):
    """The release's own, which was the way to change it."""

    def loss(self, batch, now):
        dist, value = self.model.policy_and_value(batch.obs, batch.carry, batch.first)
        with torch.no_grad():
            rows = batch.reward, value, self.model.next_value(batch)
            ends = batch.terminated, batch.truncated
            advantage = gae(*rows, *ends, gamma=self.gamma, gae_lambda=self.gae_lambda)
        return actor_critic_loss(
            self.model,
            batch,
            Update(value.detach(), value.detach() + advantage, advantage),
            log_prob=dist.log_prob(batch.action),
            dist=dist,
            value=value,
            vf_coef=self.vf_coef,
            entropy_coef=now["entropy_coef"],
            normalize_advantages=self.normalize_advantages,
        )


def test_a_copy_of_a_released_loss_trains_as_todays():
    ours = start("a2c", Noise, {"algo.entropy_coef": 0.1}).rounds(3)
    theirs = start("a2c", Noise, {"algo.entropy_coef": 0.1, "algo._target_": name_of(CopiedLoss)})
    torch.testing.assert_close(theirs.rounds(3).weights(), ours.weights())

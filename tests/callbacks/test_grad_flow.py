import matplotlib.image
import pytest
import torch

import rlrun
from tests.cases.toys import Noise
from tests.harness import ALGOS, POLICY_GRADIENT, action_kind, start, tensors

EVERY_STEP = {"callbacks.grad_flow.every": 1}


class Pull(rlrun.Callback):
    """Its gradient on each of the critic's weights is 1."""

    def on_loss(self, run, batch, losses):
        return {"pull": sum(x.sum() for x in run.model.critic.parameters()), "constant": 3.0}


def flows(algo, model, shared, callbacks=()):
    settings = EVERY_STEP | {"model.vf_share_layers": shared, "algo.entropy_coef": 0.1}
    words = [f"model={model}", "callbacks=[grad_flow]"]
    return start(algo, Noise, settings, *words, callbacks=callbacks).scramble()


@pytest.mark.parametrize("model", ["mlp", "lstm"])
@pytest.mark.parametrize("algo", POLICY_GRADIENT)
def test_on_separate_networks_each_term_reaches_only_its_own(algo, model):
    started = flows(algo, model, shared=False, callbacks=[Pull])
    metrics = {key: x for key, x in started.rounds(1).metrics().items() if key[:5] == "grad/"}
    reached = {"grad/policy/actor", "grad/entropy/actor", "grad/value/critic", "grad/pull/critic"}
    assert len(metrics) == 10 and {key for key in metrics if metrics[key]} == reached
    assert metrics["grad/pull/critic"] == pytest.approx(len(started.weights("critic")) ** 0.5)


@pytest.mark.parametrize("model", ["mlp", "lstm"])
def test_norms_and_the_cosine_on_a_shared_trunk_are_those_of_separate_backward_passes(model):
    started, gradients = flows("a2c", model, shared=True), {}
    batch = started.collect()
    for term in ("policy", "value", "entropy"):
        started.model.zero_grad()
        started.algorithm.loss(tensors(batch), started.algorithm.now).terms[term].backward()
        gradients[term] = torch.cat([x.grad.flatten() for x in started.model.shared.parameters()])
    started.learn(batch)
    expected = {f"grad/{term}/shared": x.norm().item() for term, x in gradients.items()}
    expected["grad/cosine"] = torch.cosine_similarity(
        gradients["policy"], gradients["value"], 0
    ).item()
    metrics = started.metrics()
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("model", ["mlp", "lstm"])
@pytest.mark.parametrize("algo", ALGOS)
def test_measuring_never_changes_the_result(algo, model):
    def trained(settings, *words):
        return start(
            algo, Noise, settings, f"model={model}", *words, actions=action_kind(algo)
        ).rounds(2)

    measured = trained(EVERY_STEP, "callbacks=[grad_flow]")
    assert measured.metrics()["grad/value/critic"] > 0
    assert torch.equal(measured.weights(), trained({}).weights())


def test_td3s_delayed_actor_is_measured_too():
    started = start("td3", Noise, {}, "callbacks=[grad_flow]", actions="box").rounds(2)
    assert started.metrics()["grad/policy/actor"] > 0


class Artifacts(list):
    log_artifact = list.append

    def history(self):
        return {}


def test_the_heat_map_is_saved_whatever_a_term_is_called(tmp_path):
    class Odd(rlrun.Callback):
        def on_loss(self, run, batch, losses):
            return {r"$\bad{$": losses["value"]}

    started, artifacts = flows("a2c", "mlp", shared=True, callbacks=[Odd]), Artifacts()
    started.move_into(tmp_path, artifacts)
    started.rounds(1).loop.hooks.call("on_run_end")
    assert artifacts == [tmp_path / "grad_flow.png"]
    assert matplotlib.image.imread(artifacts[0]).std() > 0.05


class Wide(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 32)


def test_networks_of_different_kinds_and_a_callbacks_own_are_told_apart():
    words = ["model.actor.cell=gru", f"model.critic.encoder._target_={__name__}.Wide"]
    started = start("ppo", Noise, EVERY_STEP, *words, "callbacks=[grad_flow,curiosity]").rounds(1)
    reached = {key[5:] for key, x in started.metrics().items() if key[:5] == "grad/" and x}
    own = {"curiosity_forward/curiosity", "curiosity_inverse/curiosity"}
    assert reached == {"policy/actor", "value/critic", *own}

import numpy as np
import pytest
import torch

import rlrun
from rlrun import Refusal, RunError
from rlrun.core.records import Evaluation
from tests.cases.toys import Noise, Team
from tests.harness import ALGOS, OFF_POLICY, ON_POLICY, Spy, action_kind, start


class Before(Spy):
    """Also keeps the model's values as they were when each rollout arrived."""

    def on_postprocess_trajectory(self, run, batch):
        self.value = run.model(batch).value.detach().numpy()


@pytest.mark.parametrize("model", ["mlp", "lstm"])
@pytest.mark.parametrize("algo", ON_POLICY)
def test_on_learn_on_batch_gets_the_values_that_the_loss_used(algo, model):
    settings = {"algo.lr": 0.1, "algo.normalize_values": False, "algo.vf_coef": 0.5}
    started = start(algo, Team, settings, f"model={model}", callbacks=[Before]).rounds(2)
    spy = started.callbacks["Before"]
    (batch, update), (_, terms) = spy.learned[-1], spy.losses[-1]
    assert batch.reward.shape == update.value.shape == batch.obs.local.shape[:3] == (6, 3, 2)
    np.testing.assert_allclose(update.value, spy.value, atol=1e-5)
    assert np.abs(started.model(batch).value.detach().numpy() - update.value).max() > 0.01
    error = (np.asarray(update.value) - np.asarray(update.target))[batch.valid]
    assert terms["value"] == pytest.approx(0.5 * np.mean(error**2), rel=1e-4)
    last = batch.terminated & batch.valid
    np.testing.assert_allclose(update.advantage[last], 1 - update.value[last], atol=1e-4)


@pytest.mark.parametrize("algo", OFF_POLICY)
def test_a_q_learners_update_lines_up_with_its_replayed_rows(algo):
    started = start(algo, Noise, callbacks=[Spy], actions=action_kind(algo)).rounds(3)
    batch, update = started.callbacks["Spy"].learned[-1]
    assert update.value.shape == batch.reward.shape == (1, 32, 1)
    np.testing.assert_array_equal(update.target == batch.reward, batch.terminated)
    np.testing.assert_allclose(update.advantage, update.target - update.value, atol=1e-6)


class Trunk(torch.nn.Flatten):
    calls = 0

    def __init__(self, shape):
        super().__init__()

    def forward(self, x):
        Trunk.calls += 1
        return x


def test_seeing_the_values_costs_no_second_forward_pass():
    def calls(callbacks):
        settings = {"model.trunk": {"_target_": f"{__name__}:Trunk"}}
        started, Trunk.calls = start("impala_softmax", Noise, settings, callbacks=callbacks), 0
        started.rounds(1)
        return Trunk.calls

    assert 0 < calls([Spy]) == calls([]) <= 2


class Tag(rlrun.Callback):
    def on_postprocess_trajectory(self, run, batch):
        backwards = np.ascontiguousarray(batch.obs.local[::-1, ..., 1])
        return batch.replace(reward=batch.obs.local[..., 0].astype(float)).with_extras(
            view=backwards[::-1],  # with negative strides, as a return-to-go has
            tensor=torch.tensor(batch.obs.local),
            of_env=batch.obs.local[:, :, 0, 2],
        )


@pytest.mark.parametrize("model", ["mlp", "gru"])
@pytest.mark.parametrize("algo", ALGOS)
def test_new_rewards_and_extras_stay_with_their_rows(algo, model):
    settings = {"algo.batch_size": 4, "algo.epochs": 2} if algo == "ppo" else {}
    kind = action_kind(algo)
    started = start(algo, Noise, settings, f"model={model}", callbacks=[Tag, Spy], actions=kind)
    spy = started.rounds(2).callbacks["Spy"]
    assert len(spy.losses) >= 2
    for batch, _ in spy.losses + spy.learned:
        local = np.asarray(batch.obs.local)
        np.testing.assert_array_equal(batch.reward, local[..., 0])
        np.testing.assert_array_equal(batch.extras["view"], local[..., 1])
        np.testing.assert_array_equal(batch.extras["tensor"], local)
        np.testing.assert_array_equal(batch.extras["of_env"], local[:, :, 0, 2])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda batch: batch.reward, "None or a batch"),
        (lambda batch: batch.replace(reward=batch.reward[..., 0]), r"\(6, 3\), not \(6, 3, 1\)"),
        (lambda batch: batch.replace(reward=batch.reward * np.nan), "NaN"),
        (lambda batch: batch.with_extras(flat=batch.reward.ravel()), r"'flat' with shape \(18,\)"),
        (lambda batch: batch.with_extras(text=np.full((6, 3), "a")), "'text'.*numbers"),
        (lambda batch: batch[:3].replace(reward=batch.reward), "rows"),
    ],
)
def test_a_bad_postprocessed_batch_is_named(change, cause):
    class Bad(rlrun.Callback):
        def on_postprocess_trajectory(self, run, batch):
            return change(batch)

    with pytest.raises(RunError, match=f"Bad.on_postprocess_trajectory.*{cause}"):
        start("a2c", Noise, callbacks=[Bad]).rounds(1)


@pytest.mark.parametrize(
    ("result", "cause"),
    [(torch.ones(()), "must return a dict"), ({"x": torch.ones(3)}, "mean"), ({"x": None}, "'x'")],
)
def test_a_bad_loss_term_is_named(result, cause):
    class Bad(rlrun.Callback):
        def on_loss(self, run, batch, losses):
            return result

    with pytest.raises(RunError, match=f"Bad.on_loss.*{cause}"):
        start("a2c", Noise, callbacks=[Bad]).rounds(1)


class Tables:
    def __init__(self):
        self.logged = {}

    def log_table(self, name, columns):
        self.logged[name] = columns


@pytest.mark.parametrize("algo", ALGOS)
def test_log_values_samples_live_rows_of_what_was_learned(algo, tmp_path):
    settings = {
        "total_steps": 180,
        "callbacks.log_values.samples": 3,
        "callbacks.log_values.rows": 5,
    }
    kind, tables = action_kind(algo), Tables()
    started = start(algo, Team, settings, "callbacks=[log_values]", callbacks=[Spy], actions=kind)
    started.move_into(tmp_path, tables)
    started.train().loop.hooks.call("on_run_end")
    table, learned = tables.logged["values"], set()
    for batch, update in started.callbacks["Spy"].learned:
        for at in map(tuple, np.argwhere(batch.valid)):
            numbers = [x[at].item() for x in (update.value, update.target, update.advantage)]
            learned.add(
                (f"agent_{at[2]}", batch.obs.local[at].argmax(), batch.action[at].item(), *numbers)
            )
    table["time"] = np.argmax(table["observation"], -1)
    columns = (table[name] for name in ("agent", "time", "action", "value", "target", "advantage"))
    assert set(zip(*columns, strict=True)) <= learned
    assert table["step"] == [18] * 5 + [90] * 5 + [162] * 5


def test_stop_at_return_takes_the_envs_threshold_or_asks_for_one():
    started = start("ppo", "CartPole-v1", {}, "callbacks=[stop_at_return]")
    for mean, stopped in [(474.9, False), (475, True)]:
        started.loop.hooks.call("on_evaluation", Evaluation([mean], [1], mean, 0))
        assert started.run.stopped == stopped
    with pytest.raises(Refusal, match=r"stop_at_return\.threshold"):
        start("ppo", Noise, {}, "callbacks=[stop_at_return]")

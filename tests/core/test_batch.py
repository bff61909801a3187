import numpy as np
import pytest
import torch

from rlrun.core.averages import RowMean
from rlrun.core.batch import Batch
from rlrun.core.seeding import stream
from rlrun.training.transfer import in_one_transfer
from tests.cases.toys import Secret
from tests.harness import hand_built, start, tensors

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="GPU"))


@pytest.fixture(scope="module")
def full_batch():
    batch = start("sac", Secret, {}, "model=gru", "critic=central", actions="box").collect()
    odd = {
        "bytes": np.arange(6 * 3 * 7, dtype=np.uint8).reshape(6, 3, 7),
        "doubles": np.linspace(0, 1, 18).reshape(6, 3),
        "reversed": batch.reward.cumsum(0)[::-1],
        "empty": np.zeros((6, 3, 0), np.float32),
    }
    return batch.with_extras(**odd)


def test_a_batch_survives_its_columns_and_being_cut_and_joined(full_batch):
    joined = Batch.concatenate([full_batch[:, :1], full_batch[:, 1:]], axis=1)
    assert {"obs.state", "next_obs.state", "carry", "extras.bytes"} <= joined.columns().keys()
    np.testing.assert_equal(joined.columns(), full_batch.columns())
    np.testing.assert_equal(joined.next_obs.state, full_batch.next_obs.state)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_one_transfer_keeps_every_column(full_batch, device):
    moved = in_one_transfer(full_batch, torch.device(device)).columns()
    assert moved.keys() == full_batch.columns().keys()
    assert len({x.untyped_storage().data_ptr() for x in moved.values()}) == 1
    for name, column in full_batch.columns().items():
        assert moved[name].device.type == device
        np.testing.assert_array_equal(moved[name].cpu().numpy(), column, strict=True)


def test_a_mean_counts_valid_rows_with_their_weights():
    batch = tensors(hand_built([[0]] * 3, [[0]] * 3, reward=[1, 3, 100], valid=[1, 1, 0]))
    assert RowMean(batch)(batch.reward) == 2
    assert RowMean(batch).standardize(batch.reward).flatten()[:2].tolist() == [-1, 1]
    weighted = batch.replace(weight=torch.tensor([1, 0.5, 1]).view(3, 1, 1))
    assert RowMean(weighted)(batch.reward) == 1.25
    assert RowMean(batch.replace(valid=batch.terminated))(batch.reward) == 0


def test_streams_differ_by_seed_purpose_and_index():
    keys = [(seed, use, index) for seed in (0, 1) for use in ("a", "b") for index in range(4)]
    assert len({stream(*key).random() for key in keys + keys}) == 16

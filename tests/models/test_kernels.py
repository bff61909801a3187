from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rlrun.models import kernels
from rlrun.models.mlp import MLP

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(kernels, "MKL_IS_SLOW", True)
    torch.manual_seed(0)


def with_two_derivatives(function, inputs):
    result = function(*inputs)
    first = torch.autograd.grad(result.square().mean(), inputs, retain_graph=True)
    again = torch.autograd.grad(result.square().mean(), inputs, create_graph=True)
    return result, first, torch.autograd.grad(sum(x.square().sum() for x in again), inputs)


@pytest.mark.parametrize(
    ("ours", "torchs", "shapes", "name"),
    [
        (kernels.affine, nn.functional.linear, [(300, 192), (128, 192), (128,)], "OneDnn"),
        (kernels.tanh_, torch.tanh, [(256, 64)], "NumPy"),
    ],
)
def test_a_kernel_equals_torchs_with_two_derivatives(ours, torchs, shapes, name):
    inputs = [(0.3 * torch.randn(shape)).requires_grad_() for shape in shapes]
    assert name in ours(*inputs).grad_fn.name()
    results = [with_two_derivatives(function, inputs) for function in (ours, torchs)]
    assert_close(*results, atol=1e-5, rtol=1e-3)


def gradients(forward, mlp, x):
    return torch.autograd.grad(forward(x).square().mean(), list(mlp.parameters()))


@pytest.mark.slow
def test_wide_layers_give_torchs_gradients_eagerly_and_in_a_graph():
    mlp, x = MLP([128, 128, 128, 2], "tanh"), torch.randn(300, 128)
    expected = gradients(partial(nn.Sequential.forward, mlp), mlp, x)
    assert_close(gradients(mlp, mlp, x), expected)
    assert_close(
        gradients(torch.compile(mlp, backend="aot_eager", fullgraph=True), mlp, x), expected
    )


def test_torch_func_and_other_dtypes_go_through_torchs_own():
    mlp, x = MLP([128, 128, 2], "tanh"), torch.randn(2, 300, 128)
    assert_close(torch.func.vmap(mlp)(x), nn.Sequential.forward(mlp, x))
    with torch.autocast("cpu"):
        assert mlp(x[0]).dtype == torch.bfloat16
    assert_close(mlp.double()(x[0].double()), nn.Sequential.forward(mlp, x[0].double()))

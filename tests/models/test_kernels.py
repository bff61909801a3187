import pytest
import torch

from rlrun.models import kernels
from rlrun.models.mlp import MLP

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(kernels, "_MKL_IS_SLOW", True)
    torch.manual_seed(0)


def with_two_derivatives(function, inputs):
    result = function(*inputs)
    first = torch.autograd.grad(result.square().mean(), inputs, retain_graph=True)
    again = torch.autograd.grad(result.square().mean(), inputs, create_graph=True)
    return result, first, torch.autograd.grad(sum(x.square().sum() for x in again), inputs)


@pytest.mark.parametrize(("lead", "torchs"), [((), torch.addmm), ((2,), torch.baddbmm)])
def test_a_large_product_equals_torchs(lead, torchs):
    shapes = [(2, 1, 128) if lead else (128,), (*lead, 300, 192), (*lead, 192, 128)]
    inputs = [(0.1 * torch.randn(shape)).requires_grad_() for shape in shapes]
    assert "OneDnn" in kernels.affine(*inputs).grad_fn.name()
    ours, theirs = (with_two_derivatives(f, inputs) for f in (kernels.affine, torchs))
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=1e-3)


def test_a_large_tanh_equals_torchs():
    inputs = [(3 * torch.randn(256, 64)).requires_grad_()]
    assert "NumPy" in kernels.tanh_(*inputs).grad_fn.name()
    ours, theirs = (with_two_derivatives(f, inputs) for f in (kernels.tanh_, torch.tanh))
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("rows", [3, 300])
def test_an_mlp_equals_plain_layers_and_spares_its_input(activation, rows):
    mlp, x = MLP([128, 128, 128, 2], activation), torch.randn(rows, 128, requires_grad=True)
    untouched = x.detach().clone()

    def plain(x, *_):
        for weight, bias in mlp.layers[:-1]:
            x = getattr(torch, activation)(x @ weight + bias)
        return torch.addmm(mlp.layers[-1][1], x, mlp.layers[-1][0])

    inputs = [x, *mlp.parameters()]
    ours, theirs = (with_two_derivatives(f, inputs) for f in (lambda x, *_: mlp(x), plain))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-3)
    assert torch.equal(x, untouched)

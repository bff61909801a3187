"""Two operations that torch hands to MKL, which leaves AVX-512 unused on AMD processors.

Each gives the same result as torch's own, to rounding. Elsewhere (on AMD with AVX2 alone they are
a fifth slower), and on inputs too small to repay a detour through Python, torch's own is used.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_MKL_IS_SLOW = (
    torch.backends.mkl.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
)
_LARGE_PRODUCT = 4_000_000  # multiplications
_LARGE_TANH = 8192  # elements


def affine(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight + bias`, for one matrix or for a stack of them."""
    rows, (inputs, outputs) = x.shape[-2], weight.shape[-2:]
    if (
        _is_slow_here(x)
        and min(inputs, outputs) >= 64
        and rows * inputs * outputs >= _LARGE_PRODUCT
    ):
        return _OneDnnAffine.apply(bias, x, weight)  # type: ignore[no-any-return,no-untyped-call]
    return torch.addmm(bias, x, weight) if x.ndim == 2 else torch.baddbmm(bias, x, weight)


def tanh_(x: Tensor) -> Tensor:
    """It may overwrite `x`."""
    if _is_slow_here(x) and x.numel() >= _LARGE_TANH and not torch.compiler.is_compiling():
        return _NumPyTanh.apply(x)  # type: ignore[no-any-return,no-untyped-call]
    return x.tanh_()


def _is_slow_here(x: Tensor) -> bool:
    return _MKL_IS_SLOW and x.is_cpu and not torch.compiler.is_exporting()


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.is_grad_enabled():  # in a backward pass that is itself to be differentiated
        return left @ right
    run = torch.ops.rlrun.product if torch.compiler.is_compiling() else _onednn_product
    product: Tensor = run(left, right, bias)
    return product


def _onednn_product(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    if left.ndim == 3:
        biases = [None] * len(left) if bias is None else bias[:, 0]
        each = zip(left, right, biases, strict=True)
        return torch.stack([_onednn_product(*operands) for operands in each])
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return product


# The compiler takes oneDNN's operator only with constant weights, so it gets an opaque one.
_LIBRARY = torch.library.Library("rlrun", "FRAGMENT")
_LIBRARY.define("product(Tensor left, Tensor right, Tensor? bias) -> Tensor")
_LIBRARY.impl("product", _onednn_product, "CPU")
_LIBRARY.impl("product", lambda left, right, bias: left @ right, "Meta")


class _OneDnnAffine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_bias, for_x, for_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            gradient.sum(-2, keepdim=x.ndim == 3) if for_bias else None,
            _product(gradient, weight.mT) if for_x else None,
            _product(x.mT, gradient) if for_weight else None,
        )


class _NumPyTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        result = torch.from_numpy(np.tanh(x.detach().numpy()))
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.default(gradient, *ctx.saved_tensors)  # type: ignore[no-any-return]

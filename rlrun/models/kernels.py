"""Two operations that torch hands to MKL, which leaves AVX-512 unused on AMD processors.

There, oneDNN multiplies large matrices in half the time, and NumPy's tanh takes an eighth. Each
gives torch's result to rounding. Everywhere else, torch's own is as fast, and is used.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrun.core.torch_private import is_transformed, onednn_linear, tanh_slope

MKL_IS_SLOW = (
    torch.backends.mkl.is_available()
    and torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
)
# The sizes that repay a detour through Python.
_WIDE, _LARGE_PRODUCT, _LARGE_TANH = 128, 4_000_000, 8192


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`nn.functional.linear`"""
    outputs, inputs = weight.shape
    is_large = min(inputs, outputs) >= _WIDE and x.numel() * outputs >= _LARGE_PRODUCT
    if is_large and x.ndim == 2 and _is_slow(x):
        return _OneDnnAffine.apply(x, weight, bias)  # type: ignore[no-any-return,no-untyped-call]
    return nn.functional.linear(x, weight, bias)


def tanh_(x: Tensor) -> Tensor:
    """It may overwrite `x`."""
    if x.numel() >= _LARGE_TANH and _is_slow(x):
        return _NumPyTanh.apply(x)  # type: ignore[no-any-return,no-untyped-call]
    return x.tanh_()


def _is_slow(x: Tensor) -> bool:
    is_plain = not (torch.compiler.is_exporting() or torch.is_autocast_enabled("cpu"))
    return (
        MKL_IS_SLOW and x.is_cpu and x.dtype == torch.float32 and is_plain and not is_transformed()
    )


# The compiler takes oneDNN's operator only with constant weights, so it is given an opaque one.
_LIBRARY = torch.library.Library("rlrun", "FRAGMENT")
_LIBRARY.define("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor")
_LIBRARY.impl("linear", onednn_linear, "CPU")
_LIBRARY.impl("linear", lambda x, weight, bias: x @ weight.T, "Meta")


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if torch.is_grad_enabled():  # in a backward pass that is itself to be differentiated
        return nn.functional.linear(x, weight, bias)
    run = torch.ops.rlrun.linear if torch.compiler.is_compiling() else onednn_linear
    result: Tensor = run(x, weight, bias)
    return result


class _OneDnnAffine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _linear(gradient, weight.T) if for_x else None,
            _linear(gradient.T, x.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


class _NumPyTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        result = torch.from_numpy(np.tanh(x.detach().numpy()))
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return tanh_slope(gradient, *ctx.saved_tensors)

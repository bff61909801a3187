"""A backend of `torch.compile` that turns a small network's graph into NumPy calls, for acting.

It knows the operators of fully connected networks. A graph with any other is left to torch.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from rlrun.core.batch import Array
from rlrun.policies.numpy_pass import ZERO, sigmoid

aten = torch.ops.aten


def in_numpy(traced: fx.GraphModule, inputs: Sequence[Tensor]) -> Callable[..., Array] | None:
    """The same function of arrays, if it has one output and all its operators are known."""
    try:
        module = make_fx(torch.func.functionalize(traced), tracing_mode="fake")(*inputs)
    except Exception:  # torch has no one class for what it cannot trace, and calling it still works
        return None
    outputs: Any = module.graph.output_node().args[0]
    if len(outputs) != 1:
        return None
    module.graph.output_node().args = (outputs[0],)
    module.graph.set_codegen(fx.graph.CodeGen())
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target in _OPERATORS:
            node.target = _OPERATORS[node.target]
        elif node.op not in ("placeholder", "output"):
            return None
        value = node.meta.get("val")  # several, for an operator whose results are then picked
        if (node.op == "placeholder" or isinstance(value, Tensor)) and not _is_float32(value):
            return None
    module.recompile()
    return module.forward


def as_float32(tensor: Tensor) -> Array:
    """A view, unless it is a number that moves."""
    return tensor.detach().numpy().astype(np.float32, copy=False)


def _is_float32(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return False
    return value.dtype == torch.float32 or (value.dtype == torch.float64 and not value.ndim)


# Each takes the arguments of its operator.


def _addmm(bias: Array, x: Array, weight: Array, beta: float = 1, alpha: float = 1) -> Array:
    if beta != 1 or alpha != 1:
        return beta * bias + alpha * x.dot(weight)
    x = x.dot(weight)
    x += bias
    return x


def _add(x: Array, other: Any, alpha: float = 1) -> Array:
    return x + (other if alpha == 1 else alpha * other)


def _sub(x: Array, other: Any, alpha: float = 1) -> Array:
    return x - (other if alpha == 1 else alpha * other)


def _rsub(x: Array, other: Any, alpha: float = 1) -> Array:
    return _sub(other, x, alpha)


def _relu(x: Array) -> Array:
    return np.maximum(x, ZERO)


def _leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    return np.where(x > ZERO, x, negative_slope * x)


def _elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return scale * np.where(x > ZERO, x, alpha * np.expm1(input_scale * np.minimum(x, ZERO)))


def _silu(x: Array) -> Array:
    return x * sigmoid(x)


def _clamp(x: Array, low: float | None = None, high: float | None = None) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _layer_norm(x: Array, shape: list[int], weight: Array, bias: Array, eps: float) -> Array:
    axes = tuple(range(-len(shape), 0))
    mean = x.mean(axes, keepdims=True)
    x = x - mean
    inverse = 1 / np.sqrt((x * x).mean(axes, keepdims=True) + eps)
    x = x * inverse if weight is None else x * inverse * weight
    return x if bias is None else x + bias, mean, inverse


def _transposed(x: Array) -> Array:
    return x.T


def _reshaped(x: Array, shape: list[int]) -> Array:
    return x.reshape(shape)


def _slice(x: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Array:
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)]


def _cat(arrays: list[Array], dim: int = 0) -> Array:
    return np.concatenate(arrays, dim)


def _same(x: Array, memory_format: Any = None) -> Array:
    return x  # no operator here writes to its input


def _of_one(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The generated code cannot name a ufunc."""
    return lambda x: function(x)


_OPERATORS: dict[Any, Callable[..., Any]] = {
    aten.addmm.default: _addmm,
    aten.mm.default: operator.matmul,
    aten.add.Tensor: _add,
    aten.sub.Tensor: _sub,
    aten.rsub.Scalar: _rsub,
    aten.mul.Tensor: operator.mul,
    aten.div.Tensor: operator.truediv,
    aten.neg.default: operator.neg,
    aten.tanh.default: _of_one(np.tanh),
    aten.sin.default: _of_one(np.sin),
    aten.cos.default: _of_one(np.cos),
    aten.relu.default: _relu,
    aten.leaky_relu.default: _leaky_relu,
    aten.elu.default: _elu,
    aten.sigmoid.default: sigmoid,
    aten.silu.default: _silu,
    aten.clamp.default: _clamp,
    aten.native_layer_norm.default: _layer_norm,
    operator.getitem: operator.getitem,
    aten.t.default: _transposed,
    aten.view.default: _reshaped,
    aten.slice.Tensor: _slice,
    aten.cat.default: _cat,
    aten.clone.default: _same,
    aten.detach.default: _same,
}

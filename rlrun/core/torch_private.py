"""Every call of a torch function that is not public. A test holds each equal to the public way.

Any torch release may drop one, so each falls back on the public way, or on not compiling.
"""

from collections.abc import Callable, Sequence
from functools import cache
from traceback import FrameSummary
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor

_UNKNOWN: dict[int, Any] = {0: None}  # in place of a table of hooks, of which there may be some


_DYNAMO_SETTINGS = {
    "trace_autograd_ops": True,
    "specialize_float": True,
    "allow_rnn": True,
    "record_runtime_overhead": False,
    "use_numpy_random_stream": True,  # or torch's would stand in for it
}
_SIDE_EFFECTS = "side_effect_replay_policy"
_DYNAMO_NAMES = (
    *(f"config.{name}" for name in ("patch", _SIDE_EFFECTS, *_DYNAMO_SETTINGS)),
    "eval_frame._debug_get_cache_entry_list",
    "exc.TorchDynamoException",
    "exc.FailOnRecompileLimitHit",
)


def _private(path: str) -> Any:
    """What `torch.PATH` is, or None."""
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


_flatten = _private("_utils._flatten_dense_tensors")
_foreach_add, _foreach_lerp = _private("_foreach_add_"), _private("_foreach_lerp_")
_fused_adam = _private("_fused_adam_")
_linear = _private("ops.mkldnn._linear_pointwise.default")
_tanh_backward = _private("ops.aten.tanh_backward.default")
_transforms_are_active = _private("_C._are_functorch_transforms_active")
_OWN_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = [getattr(torch.nn.modules.module, f"_global{x}", _UNKNOWN) for x in _OWN_HOOKS]


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat` of the flattened tensors, in one call. It may be a view of a lone tensor."""
    if _flatten is None:
        return torch.cat([tensor.flatten() for tensor in tensors])
    vector: Tensor = _flatten(tensors)
    return vector


def add_each_(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    if _foreach_add is not None:
        _foreach_add(list(tensors), list(others))
        return
    for tensor, other in zip(tensors, others, strict=True):
        tensor.add_(other)


def lerp_each_(tensors: Sequence[Tensor], ends: Sequence[Tensor], weight: float) -> None:
    if _foreach_lerp is not None:
        _foreach_lerp(list(tensors), list(ends), weight)
        return
    for tensor, end in zip(tensors, ends, strict=True):
        tensor.lerp_(end, weight)


def uncorrected_adam_(
    weight: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    *,
    size: float,
    eps: float,
    betas: tuple[float, float],
) -> None:
    """Adam's step in one pass over memory, with no bias correction."""
    if _fused_adam is None:
        spread = square.lerp_(gradient * gradient, 1 - betas[1]).sqrt() + eps
        weight.addcdiv_(mean.lerp_(gradient, 1 - betas[0]), spread, value=-size)
        return
    tensors = [weight], [gradient.contiguous()], [mean], [square]
    _fused_adam(
        *tensors,
        [],
        [_very_many_steps(weight.device)],
        lr=size,
        beta1=betas[0],
        beta2=betas[1],
        weight_decay=0.0,
        eps=eps,
        amsgrad=False,
        maximize=False,
    )


@cache
def _very_many_steps(device: torch.device) -> Tensor:
    return torch.tensor(1e6, device=device)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`nn.functional.linear` on the CPU, without a gradient."""
    if _linear is None:
        return torch.nn.functional.linear(x, weight, bias)
    result: Tensor = _linear(x, weight, bias, "none", [], "")
    return result


def tanh_slope(gradient: Tensor, output: Tensor) -> Tensor:
    """`gradient * (1 - output**2)`, in one pass."""
    if _tanh_backward is None:
        return gradient * (1 - output.square())
    result: Tensor = _tanh_backward(gradient, output)
    return result


def is_transformed() -> bool:
    """Whether this runs inside `torch.func.vmap`, `grad` or their like, or may do."""
    return _transforms_are_active is None or bool(_transforms_are_active())


def hook_tables(module: torch.nn.Module) -> list[dict[int, Any]]:
    """The live tables of every hook that a call of the module runs."""
    return [getattr(module, name, _UNKNOWN) for name in _OWN_HOOKS] + _GLOBAL_HOOKS


def member_tables(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The live tables of its own children and parameters."""
    return [getattr(module, "_modules", {}), getattr(module, "_parameters", {})]


class Dependency(NamedTuple):
    """Something that a traced function read, and that its graph is right for only as it was."""

    name: str  # the expression that leads to it
    value: Any
    kind: str  # as torch names its check, such as TENSOR_MATCH
    is_global: bool
    frames: Sequence[FrameSummary]  # that first read it, outermost first


class WholeGraph:
    """`torch.compile(function, fullgraph=True)`, with `torch.autograd.grad` in the graph.

    Torch's own way into a graph costs as much as a small gradient step. So once a graph exists,
    only the dependencies that `watch` chose are checked, and it is called directly.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        watch: Callable[[list[Dependency]], list[bool]],
        options: dict[str, Any],
        backend: str | Callable[..., Any] = "inductor",
        *,
        is_pure: bool = False,
    ) -> None:
        """A function that `is_pure` fails to compile if it changes any Python object."""

        def filter_guards(guards: Sequence[Any]) -> list[bool]:
            return watch([_as_dependency(guard) for guard in guards])

        # torch files graphs under their code object, and limits their number.
        self._function = FunctionType(function.__code__.replace(), function.__globals__)
        options = options | {"guard_filter_fn": filter_guards}
        self._traced = torch.compile(
            self._function, fullgraph=True, backend=backend, options=options
        )
        self._settings = _DYNAMO_SETTINGS | ({_SIDE_EFFECTS: "error"} if is_pure else {})
        self._graphs: list[tuple[Callable[[dict[str, Any]], bool], Callable[..., Any]]] = []

    def scope(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What the names of its dependencies start from."""
        return {"G": self._function.__globals__, **arguments}

    def fitting(self, arguments: dict[str, Any]) -> Callable[..., Any] | None:
        """A graph that is right for these arguments, if there is one yet."""
        for fits, graph in self._graphs:
            if fits(arguments):
                return graph
        return None

    def trace(self, **arguments: Any) -> Any:
        """Makes such a graph, and runs it."""
        with torch._dynamo.config.patch(self._settings):  # they are the whole process's
            result = self._traced(**arguments)
        code, names = self._function.__code__, self._function.__globals__
        self._graphs = [
            (entry.guard_manager.check, FunctionType(entry.code, names))
            for entry in torch._dynamo.eval_frame._debug_get_cache_entry_list(code)
        ]
        return result


def missing_for_graphs() -> str | None:
    """A name that `WholeGraph` needs and this torch lacks. Asking imports the compiler."""
    paths = [f"_dynamo.{name}" for name in _DYNAMO_NAMES]
    return next((f"torch.{path}" for path in paths if _private(path) is None), None)


def _as_dependency(guard: Any) -> Dependency:
    frames = guard.orig_guard.user_stack or []
    return Dependency(guard.name, guard.value, guard.guard_type, guard.is_global, frames)


def failures_to_compile() -> tuple[type[Exception], ...]:
    """`WholeGraph.trace` raises these before any of its function has run."""
    return torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit


def frames_of(failure: Exception) -> list[FrameSummary]:
    """Where in the traced code it arose, outermost first."""
    stacks = [getattr(one, "real_stack", None) for one in (failure, failure.__context__)]
    return list(stacks[0] or stacks[1] or [])

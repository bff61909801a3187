"""Every call of a torch function that is not public. A test holds each equal to the public way."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from traceback import FrameSummary
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

# Is told, by name, each value that a new graph depends on, and the frames that read it.
OnTrace = Callable[[dict[str, tuple[Any, list[FrameSummary] | None]]], None]


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat` of the flattened tensors, in one call. It may be a view of a lone tensor."""
    vector: Tensor = torch._utils._flatten_dense_tensors(tensors)
    return vector


def add_each_(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    torch._foreach_add_(list(tensors), list(others))


def lerp_each_(tensors: Sequence[Tensor], ends: Sequence[Tensor], weight: float) -> None:
    torch._foreach_lerp_(list(tensors), list(ends), weight)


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
    tensors = [weight], [gradient.contiguous()], [mean], [square]
    torch._fused_adam_(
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


def compile_whole(function: Callable[..., Any], on_trace: OnTrace, **options: Any) -> Any:
    """One graph, gradients included. It is traced again whenever a value that it read changes."""
    torch._dynamo.config.trace_autograd_ops = True
    torch._dynamo.config.use_numpy_random_stream = True  # or torch's would stand in for it

    def filter_guards(guards: Sequence[Any]) -> list[bool]:
        kept = [_can_fail(guard) for guard in guards]
        on_trace({g.name: (g.value, g.orig_guard.user_stack) for g in compress(guards, kept)})
        return kept

    # torch files graphs under their code object, so each function gets one of its own.
    code = function.__code__.replace()
    own = FunctionType(code, function.__globals__, closure=function.__closure__)
    return torch.compile(own, fullgraph=True, options=options | {"guard_filter_fn": filter_guards})


def _can_fail(guard: Any) -> bool:
    return True


def failures_to_compile() -> tuple[type[Exception], ...]:
    """These are raised before any of the function has run."""
    return torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit


def frames_of(failure: Exception) -> list[FrameSummary]:
    """Where in the traced code it arose, outermost first."""
    return list(getattr(failure, "real_stack", None) or [])

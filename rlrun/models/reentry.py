"""Turns a model that calls itself into an error. Unchecked, that runs until memory is gone."""

from typing import Any

from torch import nn

from rlrun.core.errors import RunError


class _Depth:
    def __init__(self) -> None:
        self.calls = 0

    def enter(self, *_: Any) -> None:
        self.calls += 1
        if self.calls > 1:
            raise RunError(
                "The model was called from inside its own forward pass. To run it on other "
                "observations, call run.model from a callback's on_loss."
            )

    def leave(self, *_: Any) -> None:
        self.calls -= 1


def forbid_reentry(module: nn.Module) -> nn.Module:
    depth = _Depth()
    module.register_forward_pre_hook(depth.enter)
    module.register_forward_hook(depth.leave, always_call=True)
    return module

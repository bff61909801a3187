"""When the user's modules are in training mode. At rest, and so while acting, none is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from torch import nn

from rlrun.models.exactness import UNSET, Watch, is_exactly
from rlrun.models.mlp import ACTIVATIONS

_NOT_NETWORKS = ("extras", "normalizer", "state_normalizer", "value_scale")
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)
_MODELESS = {
    *(nn.Linear, nn.Conv2d, nn.LayerNorm, nn.LSTM, nn.GRU, *ACTIVATIONS.values()),
    *(nn.Flatten, nn.Identity, nn.Sequential, nn.ModuleList),
}


class Modes:
    """It looks at a model only when that has changed, and never switches built-in layers."""

    def __init__(self) -> None:
        self.is_learning = self.has_buffers = False
        self.on: list[nn.Module] = []  # those in training mode, while the learner learns
        self._parts: list[nn.Module] = []  # that hold a module of the user's
        self._itself: list[nn.Module] = []  # the model, if its class is the user's
        self._recurrent: list[nn.Module] = []
        self._watch = UNSET

    def look(self, model: nn.Module) -> Self:
        if self._watch.changed() and not self.is_learning:
            parts = [part for name, part in model.named_children() if name not in _NOT_NETWORKS]
            modules = [module for part in parts for module in part.eval().modules()]
            self._watch, model.training = Watch([model, *modules], parameters=False), False
            self._itself = [] if _is_modeless(model) else [model]
            self._parts = [part for part in parts if not all(map(_is_modeless, part.modules()))]
            self.has_buffers = any(True for part in self._parts for _ in part.buffers())
            # cuDNN differentiates only in training mode, which without dropout changes nothing.
            self._recurrent = [x for x in modules if isinstance(x, nn.RNNBase) and not x.dropout]
        return self

    def trainable(self) -> list[nn.Module]:
        """The modules that `train()` would switch on, less the frozen ones."""
        found = [module for part in self._parts for module in _unfrozen(part.train())]
        for part in self._parts:
            part.eval()
        return self._itself + [module for module in found if module not in self._recurrent]

    def __enter__(self) -> None:
        self.is_learning = True
        for module in self.on + self._recurrent:
            module.training = True

    def __exit__(self, *_: object) -> None:
        for module in self.on + self._recurrent:
            module.training = False
        self.is_learning, self.on = False, []


@contextmanager
def switched(modules: Sequence[nn.Module], *, training: bool) -> Iterator[None]:
    for module in modules:
        module.training = training
    try:
        yield
    finally:
        for module in modules:
            module.training = not training


def is_dropout(module: nn.Module) -> bool:
    return isinstance(module, _DROPOUTS) and module.p > 0


def _unfrozen(module: nn.Module) -> Iterator[nn.Module]:
    trained = [parameter.requires_grad for parameter in module.parameters()]
    if any(trained) or not trained:
        if module.training:
            yield module
        for child in module.children():
            yield from _unfrozen(child)


def _is_modeless(module: nn.Module) -> bool:
    kind = type(module)
    is_known = kind in _MODELESS or kind.__module__.startswith("rlrun.models.")
    return is_known and is_exactly(module, kind)

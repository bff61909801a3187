"""A network that is a plain chain of layers, from the observation's vector to a head's outputs.

Acting runs such a chain in NumPy. Uncompiled learning runs it here as a list of functions, since
the calls and reshapes between a network's parts cost as much as its small products do.
"""

from collections.abc import Iterable, Iterator, Sequence

from torch import Tensor, nn

from rlrun.models.mlp import Layers, as_functions
from rlrun.models.network import Network
from rlrun.models.unmodified import is_exactly

_KNOWN = (nn.Linear, nn.LayerNorm, nn.Tanh, nn.ReLU)


def chain_of(networks: Sequence[Network]) -> list[nn.Module] | None:
    """The layers of a role's trunk and of its own network, in the order in which they run."""
    layers = layers_in(networks)
    return None if any(isinstance(layer, Network) for layer in layers) else layers


def layers_in(parts: Iterable[nn.Module | None]) -> list[nn.Module]:
    return [layer for part in parts if part is not None for layer in _layers(part)]


def is_known(layer: nn.Module) -> bool:
    return type(layer) in _KNOWN and is_exactly(layer, type(layer))


class TorchChain:
    """From `obs.local` to the head's outputs, both led by `[T, B, N]`."""

    def __init__(self, layers: Sequence[nn.Module], normalizer: nn.Module | None) -> None:
        self._normalizer, self._steps = normalizer, as_functions(layers)

    def run(self, local: Tensor) -> Tensor:
        x = local.float() if self._normalizer is None else self._normalizer(local.float())
        x = x.flatten(0, 2).contiguous()  # a user's encoder may take a view of it
        for step in self._steps:
            x = step(x)
        return x.reshape(*local.shape[:3], -1)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """What cannot be taken apart is given whole."""
    if isinstance(module, Network) and is_exactly(module, Network) and module.is_chain():
        yield from layers_in([module.encoder, module.hidden, getattr(module, "head", None)])
    elif is_exactly(module, Layers) or is_exactly(module, nn.Sequential):
        layers = layers_in(module)  # type: ignore[arg-type]
        # Unknown layers may pass each other anything, so they stay together.
        yield from layers if all(map(is_known, layers)) else [module]
    else:
        yield module

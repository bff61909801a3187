"""What the model config says about trunks, and what an algorithm asks for in heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    hidden: Sequence[int]
    activation: str
    normalize: bool
    vf_share_layers: bool
    share_agents: bool
    images: str
    cell: str | None
    central: bool
    memory: int = 0
    trunk: Callable[[tuple[int, ...]], nn.Module] | None = None  # takes the input's shape


@dataclass(frozen=True, kw_only=True)
class HeadOptions:
    outputs: int
    gain: float | None = None  # orthogonal weights, the last layer at this gain; None is torch's
    extra_inputs: int = 0  # joined to the trunk's features, such as a Q critic's action
    copies: int = 1  # independent heads, computed as one
    log_std: int = 0  # free log standard deviations, for a Gaussian policy

"""What an env looks like once its spaces are arrays. Agents that differ are padded to one shape."""

from dataclasses import dataclass
from math import prod


@dataclass(frozen=True)
class ImageSpec:
    shape: tuple[int, int, int]  # in the env's own order; a 2-D image gains a last axis
    channels_last: bool
    high: float  # the largest pixel value: 255 for bytes, 1 for booleans

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class ObsSpec:
    """With no image, `Obs.local` is the vector.

    With images, `Obs.local` holds their bytes (one image in its shape, several flattened and
    joined), and `Obs.vector` holds whatever else the observation has.
    """

    vector_size: int
    images: tuple[ImageSpec, ...] = ()

    @property
    def local_shape(self) -> tuple[int, ...]:
        if len(self.images) == 1:
            return self.images[0].shape
        return (sum(image.size for image in self.images) or self.vector_size,)


@dataclass(frozen=True)
class ActionSpec:
    """An action is one row: an index for each categorical part, then the continuous values.

    The row is int64 where nothing is continuous, else float32. A continuous value that has both
    bounds lives in [-1, 1]; the env adapter scales and clips it.
    """

    choices: tuple[int, ...] = ()  # options of each categorical part; a mask is sum(choices) wide
    continuous: int = 0
    bounded: bool = True  # every continuous value has both bounds
    used: tuple[tuple[bool, ...], ...] | None = None  # [N][continuous], where some are padding

    @property
    def size(self) -> int:
        return len(self.choices) + self.continuous

    @property
    def encoded_size(self) -> int:
        """The width with each categorical part one-hot."""
        return sum(self.choices) + self.continuous

    @property
    def kind(self) -> str:
        if self.continuous:
            return "mixed" if self.choices else "continuous"
        return "discrete" if len(self.choices) == 1 else "multi_discrete"


@dataclass(frozen=True)
class EnvSpec:
    obs: ObsSpec
    action: ActionSpec
    agents: tuple[str, ...] = ("agent",)
    state_size: int = 0  # 0 unless the critic is central
    masked: bool = False  # whether `Obs.mask` is there

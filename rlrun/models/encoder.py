"""The front of a trunk: images and vectors in, one row of features out."""

from typing import Any

import torch
from torch import Tensor, nn

from rlrun.core.errors import Refusal
from rlrun.core.spec import ImageSpec
from rlrun.models.options import ModelOptions

_ATARI_SIZED = 36  # the smallest side that the three strided layers of Mnih et al. 2015 accept


class Encoder(nn.Module):
    """The user's own trunk stands in for the convolutions or, with no image, takes the vector."""

    def __init__(self, images: tuple[ImageSpec, ...], vector_size: int, options: ModelOptions):
        super().__init__()
        if options.images == "require" and not images:
            raise Refusal(
                "model=cnn needs an image (a uint8 or boolean Box with 3 axes, or 2 of 16 or "
                "more) and this env's observation has none. Use model=mlp."
            )
        self.images = images
        shapes: list[tuple[int, ...]] = [_channels_first(image) for image in images]
        if options.trunk is not None:
            shapes = shapes or [(vector_size,)]
            parts = [_guarded(options.trunk(shape)) for shape in shapes]
        elif options.images == "flatten":
            parts = [nn.Flatten() for _ in shapes]
        else:
            parts = [_convolutions(*shape) for shape in shapes]
        self.parts = nn.ModuleList(parts).eval()  # the learner switches this while it learns
        self.size = sum(map(_output_size, parts, shapes))
        if images or not parts:
            self.size += vector_size

    def forward(self, pixels: Tensor | None, vector: Tensor | None) -> Tensor:
        """Takes `[rows, pixels]` and `[rows, vector_size]`."""
        if pixels is None:
            return _flat(self.parts[0](vector))
        features = []
        pieces = pixels.split([image.size for image in self.images], -1)
        for image, piece, part in zip(self.images, pieces, self.parts, strict=True):
            x = piece.reshape(-1, *image.shape).float() / image.high
            features.append(_flat(part(x.permute(0, 3, 1, 2) if image.channels_last else x)))
        return torch.cat(features if vector is None else [*features, vector], -1)


def _guarded(trunk: object) -> nn.Module:
    if not isinstance(trunk, nn.Module):
        raise Refusal(f"model.trunk must make a torch.nn.Module, not a {type(trunk).__name__}.")
    return trunk


def _flat(features: Any) -> Tensor:
    if not isinstance(features, Tensor) or features.ndim < 2:
        raise Refusal("model.trunk must return one tensor of shape [rows, features].")
    return features.flatten(1)


def _channels_first(image: ImageSpec) -> tuple[int, int, int]:
    first, second, third = image.shape
    return (third, first, second) if image.channels_last else image.shape


def _convolutions(channels: int, height: int, width: int) -> nn.Module:
    side = min(height, width)
    if side >= _ATARI_SIZED:
        plan = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
    elif side > 16:
        plan = [(16, 4, 2), (32, 3, 2)]
    else:
        plan = [(16, min(3, side), 1)]  # as in MinAtar (Young and Tian 2019)
    layers: list[nn.Module] = []
    for filters, kernel, stride in plan:
        layers += [nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()]
        channels = filters
    return nn.Sequential(*layers)


def _output_size(part: nn.Module, shape: tuple[int, ...]) -> int:
    with torch.no_grad():
        return _flat(part(torch.zeros(2, *shape))).shape[1]

"""Images, with each frame stored once.

A row's next image is a later row's image, and a stack of frames shares all but one with the last.
Rows refer to frames, equal frames are one object, and a frame is freed with its last row.
"""

from math import prod

import numpy as np

from rlrun.core.batch import Array
from rlrun.core.records import State
from rlrun.core.spec import ObsSpec

_SMALLEST_FRAME = 1024  # pixels; for fewer, the references cost more than they save
_RECENT = 256


def frame_axis(spec: ObsSpec) -> int | None:
    """The axis of `Obs.local`, from its end, along which frames may be stacked."""
    if len(spec.images) != 1:
        return None
    (image,) = spec.images
    axis = -1 if image.channels_last else -3
    is_one_photo = image.channels_last and image.shape[axis] == 3
    return None if is_one_photo or image.size < _SMALLEST_FRAME * image.shape[axis] else axis


def new_share(spec: ObsSpec) -> float:
    """The part of an observation's pixels that is new at each step, if its channels are a stack."""
    if (axis := frame_axis(spec)) is None:
        return 1.0
    channels = spec.local_shape[axis]
    return (1 if channels % 3 else 3) / channels


class Frames:
    """The two image columns of a buffer: side 0 is `obs`, and side 1 is `next_obs`."""

    def __init__(self, capacity: int, like: Array, axis: int | None, envs: int) -> None:
        """`like` is `[rows, N, *shape]`."""
        self._axis, self._dtype = axis, like.dtype
        self._shape = self._split(like).shape[1:]
        self._count = prod(self._shape[: 1 if axis is None else 2])  # frames in a row
        self._frames = np.empty((2, capacity, self._count), object)
        # A frame comes again within a few steps of its env, so only recent ones are looked up.
        self._recent: dict[bytes, bytes] = {}
        self._earlier: dict[bytes, bytes] = {}
        self._patience = max(_RECENT, 4 * envs * self._count)
        self.bytes_made = 0

    def write(self, places: Array | slice, images: Array, next_images: Array) -> None:
        if len(self._recent) > self._patience:
            self._earlier, self._recent = self._recent, {}
        for side, column in enumerate((images, next_images)):
            flat = self._split(column).astype(self._dtype, copy=False)
            frames = [self._shared(x.tobytes()) for x in flat.reshape(len(flat) * self._count, -1)]
            self._frames[side, places] = np.array(frames, object).reshape(-1, self._count)

    def take(self, side: int, places: Array) -> Array:
        pixels = bytearray().join(self._frames[side, places].ravel().tolist())
        images = np.frombuffer(pixels, self._dtype).reshape(*places.shape, *self._shape)
        return images if self._axis is None else np.moveaxis(images, -3, self._axis)

    def block(self, places: slice) -> State:
        frames, numbers = self._frames[:, places], dict[bytes, int]()
        index = [numbers.setdefault(frame, len(numbers)) for frame in frames.ravel().tolist()]
        pixels = np.frombuffer(b"".join(numbers), np.uint8).reshape(len(numbers), -1)
        return {"pixels": pixels, "index": np.reshape(index, frames.shape)}

    def load_block(self, places: slice, block: State) -> None:
        frames = np.array([frame.tobytes() for frame in block["pixels"]], object)
        self._frames[:, places] = frames[block["index"]]

    def _split(self, images: Array) -> Array:
        return images if self._axis is None else np.moveaxis(images, self._axis, -3)

    def _shared(self, frame: bytes) -> bytes:
        known = self._recent.get(frame) or self._earlier.get(frame)
        if known is None:
            known = frame
            self.bytes_made += len(frame)
        self._recent[known] = known
        return known

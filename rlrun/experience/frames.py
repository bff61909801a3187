"""Next observations that are images, without a second copy.

A row's next image is nearly always a later row's image. Only the others (the last of an episode,
and the newest of each env) are kept apart.
"""

import numpy as np

from rlrun.core.batch import Array
from rlrun.core.records import State


class NextFrames:
    def __init__(self, frames: Array) -> None:
        """`frames` is the buffer's own column of observations."""
        self._frames = frames
        # The row that holds each row's next image. It is newer, so it is overwritten later.
        self._found_at = np.zeros(len(frames), np.int64)
        self._apart: dict[int, bytes] = {}
        self._awaited: dict[bytes, list[int]] = {}  # the rows of `_apart`, by their image

    def write(self, rows: Array, next_frames: Array) -> None:
        """Follows the writing of `rows` in the buffer's own column."""
        for row in rows.tolist():
            self._forget(row)
        for row, next_frame in zip(rows.tolist(), next_frames, strict=True):
            for earlier in self._awaited.pop(self._frames[row].tobytes(), []):
                self._found_at[earlier] = row
                del self._apart[earlier]
            self._keep(row, next_frame.tobytes())

    def take(self, rows: Array, axis: int) -> Array:
        found_at = self._found_at[rows]
        frames = self._frames.take(found_at, axis)
        for index in zip(*np.nonzero(found_at < 0), strict=True):
            frames[index].flat = np.frombuffer(self._apart[rows[index]], frames.dtype)
        return frames

    def state_dict(self, size: int) -> State:
        images = np.frombuffer(b"".join(self._apart.values()), np.uint8)
        rows = np.array(list(self._apart), np.int64)
        return {"found_at": self._found_at[:size], "rows": rows, "images": images}

    def load_state_dict(self, state: State) -> None:
        self._found_at[: len(state["found_at"])] = state["found_at"]
        images = state["images"].reshape(-1, self._frames[0].nbytes)
        for row, image in zip(state["rows"].tolist(), images, strict=True):
            self._keep(row, image.tobytes())

    def _keep(self, row: int, image: bytes) -> None:
        waiting = self._awaited.setdefault(image, [])
        self._apart[row] = self._apart[waiting[0]] if waiting else image  # equal ones share bytes
        waiting.append(row)
        self._found_at[row] = -1

    def _forget(self, row: int) -> None:
        if (image := self._apart.pop(row, None)) is not None:
            self._awaited[image].remove(row)
            if not self._awaited[image]:
                del self._awaited[image]

"""One greedy episode as an H.264 video. Frames go straight to the encoder, and none is kept."""

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.core.batch import Array
from rlrun.core.errors import Refusal, RunError
from rlrun.envs.make import EnvPool
from rlrun.training.evaluation import Evaluator
from rlrun.wiring.envs import as_attempts, evaluation_pool

MAX_FRAMES = 3000
_SMALLEST_SIDE = 256  # a smaller frame is enlarged by whole pixels, which a player would blur
_FPS_RANGE = (1.0, 60.0)
_REMEDY = "Leave out video=true, or make render() return an RGB array in render_mode='rgb_array'."


def require_video_extra() -> None:
    for module in ("imageio", "imageio_ffmpeg", "pygame"):
        if find_spec(module) is None:
            raise Refusal(
                f"video=true needs {module}, from the video extra. "
                """Run `pip install ".[video]"` in rlrun's clone."""
            )


def record(values: Mapping[str, Any], evaluator: Evaluator, path: Path) -> int:
    """Films the first env's first episode, and returns the number of frames."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        path.parent.mkdir(exist_ok=True)
        draft.touch()
    except OSError as error:
        raise Refusal(f"Cannot write in {path.parent}: {error.strerror}.") from None
    cameras: list[_Camera] = []

    def make_envs(ids: range) -> Any:
        pool = _rendering_pool(values, ids, evaluator.seed)
        cameras.append(_Camera(pool, draft))
        return as_attempts(values, pool)

    try:
        try:
            replace(evaluator, make_envs=make_envs)(
                1,
                watch=lambda _: cameras[0].shoot(),
                abandon=lambda: cameras[0].frames >= MAX_FRAMES,
            )
        finally:
            for camera in cameras:
                camera.close()
        if not draft.stat().st_size:
            raise RunError(f"ffmpeg wrote nothing to {path.parent}. Check that the disk has room.")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return cameras[0].frames


def _rendering_pool(values: Mapping[str, Any], ids: range, seed: int) -> EnvPool:
    """The same env has just been made without rendering, so rendering is what is refused."""
    try:
        return evaluation_pool(values, ids, seed, render=True)
    except Refusal as error:
        raise Refusal(f"{error}\n{_REMEDY}") from None
    except NotImplementedError:
        raise Refusal(f"env={values['env']['id']} does not implement render(). {_REMEDY}") from None


class _Camera:
    def __init__(self, pool: EnvPool, path: Path) -> None:
        import imageio.v2 as imageio

        self.frames = 0
        self._pool = pool
        self._canvas: Array = None
        self._writer = imageio.get_writer(
            path,
            fps=float(np.clip(pool.fps, *_FPS_RANGE)),
            codec="libx264",
            pixelformat="yuv420p",  # the one that every browser plays
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=["-preset", "veryfast", "-movflags", "+faststart"],
        )

    def shoot(self) -> None:
        """The first frame sets the size; a later one is cropped or padded to it."""
        frame = self._pool.render()
        if self._canvas is None:
            self._zoom = -(-_SMALLEST_SIDE // max(frame.shape[:2]))
            # yuv420p needs even sides.
            height, width = (side + side % 2 for side in np.multiply(frame.shape[:2], self._zoom))
            self._canvas = np.zeros((height, width, 3), np.uint8)
        if self._zoom > 1:
            frame = frame.repeat(self._zoom, 0).repeat(self._zoom, 1)
        height, width = map(min, frame.shape[:2], self._canvas.shape[:2])
        self._canvas[:] = 0
        self._canvas[:height, :width] = frame[:height, :width]
        self._writer.append_data(self._canvas)
        self.frames += 1

    def close(self) -> None:
        self._writer.close()

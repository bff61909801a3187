"""Fails a run whose env is stuck in the learner's own process."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from rlrun.core.errors import RunError
from rlrun.system.signals import on_signals

_TICK = 0.5
_SECONDS_TO_GIVE_UP = 10.0  # for native code, which no signal handler can interrupt


class _Stuck(BaseException):
    """Passes through an env's own `except Exception`."""


def call_in_progress(*functions: Callable[..., object]) -> FrameType | None:
    """The main thread's, seen from another, so that watching costs the main thread nothing."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    codes = [function.__code__ for function in functions]
    while frame is not None and frame.f_code not in codes:
        frame = frame.f_back
    return frame


@contextmanager
def watchdog(
    seconds: float | None,
    progress: Callable[[], object],
    heartbeat: Callable[[float | None], None] = lambda seconds: None,
) -> Iterator[None]:
    """Raises once `progress` has given one object for this long. None stands for no env at work."""
    is_main = threading.current_thread() is threading.main_thread()
    if seconds is None or not is_main or sys.platform == "win32":
        yield
        return
    done, main = threading.Event(), threading.get_ident()

    def watch() -> None:
        last, still = None, 0.0  # ticks are counted, so that a suspended job does not time out
        while not done.wait(_TICK):
            now = progress()
            last, still = now, still + _TICK if now is last and now is not None else 0.0
            if still >= seconds:
                heartbeat(_SECONDS_TO_GIVE_UP)
                signal.pthread_kill(main, signal.SIGVTALRM)
                return
            heartbeat(seconds + _SECONDS_TO_GIVE_UP)

    def interrupt(_: int) -> None:
        if not done.is_set():
            raise _Stuck

    with on_signals(interrupt, [signal.SIGVTALRM]):  # which nothing else is likely to use
        heartbeat(seconds + _SECONDS_TO_GIVE_UP)
        thread = threading.Thread(target=watch, name="rlrun-watchdog", daemon=True)
        thread.start()
        try:
            yield
        except _Stuck as stuck:
            place = traceback.extract_tb(stuck.__traceback__)[-3]  # above the handler's two frames
            raise RunError(
                f"An env was silent for over {seconds:g} s, at line {place.lineno} of "
                f"{place.filename}. If it is slow and not stuck, raise workers.timeout."
            ) from stuck
        finally:
            done.set()
            thread.join()
            heartbeat(None)

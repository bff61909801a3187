"""These signals ask the run to stop between rounds, where a checkpoint is exact."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import Any, Self

_ABORTING = [signal.SIGINT, signal.SIGTERM]  # when one comes a second time
# SIGUSR2 is how submitit warns of preemption.
_SIGNALS = _ABORTING if sys.platform == "win32" else [*_ABORTING, signal.SIGUSR2]
_NOTICE = b"\nStopping after this round, to save. Interrupt again to stop at once.\n"


class Interrupts:
    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.received is None:
            self.received, self._first_at = number, time.monotonic()
            with suppress(OSError):  # Ctrl-C ends the `tee` in `rlrun 2>&1 | tee` too
                os.write(2, _NOTICE)  # `print` is not safe inside a handler
            return
        is_repeated = number in _ABORTING and number in (self.received, signal.SIGINT)
        if is_repeated and time.monotonic() - self._first_at > 0.5:  # a parent may pass one on
            raise KeyboardInterrupt

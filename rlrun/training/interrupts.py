"""SIGINT and SIGTERM ask the run to stop between rounds, where a checkpoint is exact."""

import os
import signal
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import Any, Self

_NOTICE = b"\nStopping after this round, to save. Interrupt again to stop at once.\n"


class Interrupts:
    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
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
        elif time.monotonic() - self._first_at > 0.5:  # a parent may pass the same one on at once
            raise KeyboardInterrupt

"""Imported once by the process that jobs are forked from, so that no job pays for torch."""

import os
import signal
from importlib import import_module

from rlrun.system.start_up import importing_libraries


def _handle_stop_signals(how: signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, how)


# A scheduler signals every process, and this one must live to report how the job ended.
_handle_stop_signals(signal.SIG_IGN)
os.register_at_fork(after_in_child=lambda: _handle_stop_signals(signal.SIG_DFL))
with importing_libraries():
    import_module("rlrun.runs.train")
    import_module("rlrun.tracking.sweep").import_sql_store()

"""Importing torch and MLflow in a process that is rlrun's own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_libraries() -> Iterator[None]:
    """What they define lives until the process ends, so the garbage collector need never see it.

    Its passes would be a sixth of the start, and would recur in each forked job and at the exit.
    """
    if "mlflow" in sys.modules or not gc.isenabled():
        yield  # they are loaded already, or the collector is another program's to manage
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

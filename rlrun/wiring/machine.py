"""The device and threads that a run learns on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rlrun.core.errors import Refusal
from rlrun.models.model import Model

_PARAMETERS_FOR_THREADS = 1_000_000  # below this, a second thread costs more than it gives
_MOST_THREADS = 8


def learning_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise Refusal(
            f"device={name}, but torch {torch.__version__} finds {torch.cuda.device_count()} CUDA "
            "device(s) here. Use device=cpu, or a machine with a GPU and a CUDA build of torch."
        )
    return device


def fitting_threads(model: Model, parallel_jobs: int) -> int:
    if sum(parameter.numel() for parameter in model.parameters()) < _PARAMETERS_FOR_THREADS:
        return 1
    import joblib  # its count heeds affinity and the cgroup's quota

    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    most = min(_MOST_THREADS, int(asked)) if asked.isdecimal() else _MOST_THREADS
    return int(max(1, min(most, joblib.cpu_count() // parallel_jobs)))


@contextmanager
def torch_settings() -> Iterator[None]:
    """One thread until told otherwise, and no denormals, which Adam's moments decay into."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)

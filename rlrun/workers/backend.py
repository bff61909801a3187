"""All that the workers need from a way of running processes."""

from concurrent.futures import Future
from typing import Any, Protocol


class Handle(Protocol):
    """A `Host` in another process."""

    def call(self, method: str, *arguments: Any) -> Future[bytes]:
        """Queues a `Host.call`. The future fails only if the process is lost."""

    def kill(self) -> None: ...


class Backend(Protocol):
    def open(self) -> None: ...

    def launch(self, make_actor: bytes) -> Handle:
        """Starts a worker without waiting for it."""

    def close(self) -> None: ...

"""The keys of `workers`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from rlrun.core.keys import RESUMABLE, Count, Positive, Text, Whole, at_most


class WorkerKeys:
    backend: Annotated[Literal["inline", "process", "ray"], RESUMABLE]
    count: Annotated[Annotated[Count, at_most(10_000)] | None, RESUMABLE]
    timeout: Annotated[Positive | None, RESUMABLE]
    max_restarts: Annotated[Whole, RESUMABLE]
    address: Annotated[Text | None, RESUMABLE]

    @classmethod
    def provides(cls, keys: Mapping[str, Any]) -> set[str]:
        return set() if keys["backend"] == "inline" else {"remote"}

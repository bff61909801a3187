"""The keys of `checkpoint` and `log`."""

from typing import Annotated

from rlrun.core.keys import RESUMABLE, Count, Flag, Whole


class CheckpointKeys:
    every: Annotated[Whole | None, RESUMABLE]
    keep: Annotated[Count, RESUMABLE]
    replay: Annotated[Flag, RESUMABLE]


class LogKeys:
    every: Annotated[Count | None, RESUMABLE]

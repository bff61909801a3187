"""What a check found, as one line."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from rlrun.core.errors import Refusal, RunError


@dataclass(frozen=True)
class Finding:
    name: str
    verdict: Literal["ok", "FAIL", "skipped"]
    text: str

    def __str__(self) -> str:
        return f"{self.verdict:<8}{self.name:<20}{self.text}"


def judged(name: str, holds: bool, expected: str, came: str, cause: str) -> Finding:
    text = f"expected {expected}; got {came}."
    return Finding(name, "ok", text) if holds else Finding(name, "FAIL", f"{text} Likely: {cause}")


def skipped(name: str, reason: str) -> Finding:
    return Finding(name, "skipped", reason)


def described(error: BaseException) -> str:
    if isinstance(error, Refusal | RunError):
        return " ".join(str(error).split())
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"


def guarded(name: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """An error is a finding too, and the other checks still run."""
    try:
        yield from check()
    except (Exception, SystemExit) as error:
        yield Finding(name, "FAIL", f"expected no error; got {described(error)}")

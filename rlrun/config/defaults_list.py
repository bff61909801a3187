"""Hydra's defaults lists, expanded into files.

Hydra's own `compose` forgets which file set a value, reads only clean UTF-8 files, and takes
longer than all else in a command that is refused. A test holds the two equal.
"""

import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any

from rlrun.config.yaml_file import YamlFile
from rlrun.core.errors import Refusal

MAX_FILES = 200
_ENTRY = re.compile(r"((?:(?:override|optional) +)*)([^@]*)(?:@(.*))?", re.DOTALL)

Package = tuple[str, ...]  # the section that a file's values go into


class Expansion:
    """`files` are lowest first. Entries are visited last first, so that an override comes first."""

    def __init__(self, read: Callable[[str], YamlFile | None], choices: Mapping[str, Any]) -> None:
        self.files: list[tuple[str, Package, YamlFile]] = []
        self.chosen = dict(choices)  # each group's option
        self.overrides: dict[str, list[str]] = {}  # the groups that each file overrides
        self._read, self._visits = read, 0
        self._defaults: dict[str, Any] = {}  # of the groups that are listed
        self._expand("config", "", (), None, "rlrun")
        for name, groups in self.overrides.items():
            for group in sorted(set(groups) - self._defaults.keys()):
                raise Refusal(f"{name} overrides {group}, and there is no such group.")

    def _expand(self, name: str, group: str, package: Package, at: str | None, by: str) -> None:
        file = self._read(name)
        self._visits += 1
        if file is None:
            raise Refusal(f"The defaults list of {by} names {name}, and there is no such file.")
        if self._visits > MAX_FILES:
            raise Refusal(f"{by} includes itself, or more than {MAX_FILES} files.")
        if at is None and file.package:
            package = _package((), file.package, group)
        entries = _entries(file.values.get("defaults"), name)
        for words, path, _, option in entries:
            inner = posixpath.join(group, path).lstrip("/")
            if "override" in words:
                self.chosen.setdefault(inner, option[0])
                self.overrides.setdefault(name, []).append(inner)
            elif option:
                self._defaults[inner] = option[0]
        for words, path, at, option in reversed(entries):
            inner = posixpath.join(group, path).lstrip("/")
            folder = path.lstrip("/") if option else posixpath.dirname(path.lstrip("/"))
            home = inner if option else posixpath.dirname(inner)
            below = _package(package, folder.replace("/", ".") if at is None else at, home)
            if path == "_self_":
                self.files.insert(0, (name, package, file))
            elif not option:
                self._expand(inner, home, below, at, name)
            elif "override" not in words:
                for one in reversed(self._options(inner, option[0], at)):
                    if "optional" not in words or self._read(f"{inner}/{one}"):
                        self._expand(f"{inner}/{one}", home, below, at, name)

    def _options(self, group: str, default: Any, at: str | None) -> list[str]:
        chosen = default if at is not None else self.chosen.setdefault(group, default)
        known = self._defaults | self.chosen
        options = chosen if isinstance(chosen, list) else [] if chosen is None else [chosen]
        return [
            re.sub(r"\$\{([\w/]+)\}", lambda found: str(known.get(found[1], found[0])), str(one))
            for one in options
        ]


def _entries(defaults: Any, name: str) -> list[tuple[str, str, str | None, list[Any]]]:
    """Each entry's keywords, path, @package and, for a group, its option in a list."""
    if not isinstance(defaults, list | None):
        raise Refusal(f"The defaults of {name} should be a list, with a `- ` before each entry.")
    entries = []
    for entry in [*(defaults or []), *([] if "_self_" in (defaults or []) else ["_self_"])]:
        pairs = (
            [(key, [x]) for key, x in entry.items()] if isinstance(entry, dict) else [(entry, [])]
        )
        for key, option in pairs:
            found = _ENTRY.fullmatch(str(key))
            assert found is not None
            words = found[1] if option else ""
            entries.append((words, re.sub(r"\.ya?ml$", "", found[2]), found[3], option))
    return entries


def _package(parent: Package, written: str, group: str) -> Package:
    package = parent
    for name in filter(None, written.split(".")):
        special = {"_global_": (), "_here_": package, "_group_": tuple(group.split("/"))}
        package = special.get(name, (*package, name))
    return package

"""Which code is the user's own, and a digest of the part of it that a config names."""

import ast
import hashlib
import os
import re
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_NOT_THE_USERS = [
    Path(folder).resolve()
    for folder in (*map(sysconfig.get_path, ("stdlib", "scripts")), str(Path(__file__).parents[1]))
]
_NAME = re.compile(r"([A-Za-z_][\w.]*):[\w./-]+|([A-Za-z_][\w.]*)\.\w+")  # module:x or module.X
_LABELS = ("name", "tags", "experiment", "init_from", "data")  # text that only looks like a name
_as_imported: dict[str, tuple[ModuleSpec | None, bytes]] = {}


def is_users(path: Path | str) -> bool:
    """Whether a file or folder is neither Python's, nor rlrun's, nor put there by an installer."""
    path = Path(path).resolve()
    is_installed = {"site-packages", "dist-packages"} & {*path.parts}
    return not is_installed and not any(map(path.is_relative_to, _NOT_THE_USERS))


def imported_files() -> dict[str, Path]:
    """The user's source files that this process has imported, by path from the import root."""
    found, others = {}, tuple(f"{folder}{os.sep}" for folder in _NOT_THE_USERS)
    for name, module in sys.modules.copy().items():
        # Asking a lazy module for anything, even its class, would import it.
        is_module = issubclass(type(module), ModuleType)
        file = is_module and object.__getattribute__(module, "__dict__").get("__file__")
        if not (isinstance(file, str) and file.endswith(".py")):
            continue
        # The test of the text spares resolving the thousands of paths that are installed.
        if "site-packages" not in file and not file.startswith(others):
            path = Path(file).absolute()
            if path.is_file() and is_users(path):
                depth = name.count(".") + 1 + (path.name == "__init__.py")
                found[Path(*path.parts[1:][-depth:]).as_posix()] = path
    return found


def git_ignored(paths: Iterable[Path]) -> set[Path]:
    """Each file is judged by the repository that it lies in."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    ignored = set()
    for folder, files in by_folder.items():
        with suppress(FileNotFoundError):  # no git
            names = "\0".join(f"./{file.name}" for file in files)
            command = ["git", "-c", "core.fsmonitor=false", "check-ignore", "-z", "--stdin"]
            done = subprocess.run(command, cwd=folder, input=names, capture_output=True, text=True)
            if done.returncode > 1 and "not a git repository" not in done.stderr:
                ignored.update(files)  # git would not say, as in a repository of another user's
            ignored.update(folder / name for name in done.stdout.split("\0") if name)
    return ignored


def code_digests(values: Mapping[str, Any], *, within: Path | None = None) -> dict[str, str]:
    """For each module of the user's that a config names, a digest of it and its local imports.

    Comments, docstrings and layout do not count. Nothing is imported. Modules are looked for where
    Python would, or only `within` one folder.
    """
    return _digests(values, within, as_imported=False)


def running_code_digests(values: Mapping[str, Any]) -> dict[str, str]:
    """The same, except that a module which was edited after its import counts as it was."""
    return _digests(values, None, as_imported=True)


def _digests(
    values: Mapping[str, Any], within: Path | None, *, as_imported: bool
) -> dict[str, str]:
    invalidate_caches()
    digests: dict[str, str] = {}
    texts = set(_texts({key: x for key, x in values.items() if key not in _LABELS}))
    for text in sorted({*texts, *_entry_points(texts)}):
        module = _module_in(text)
        if module == "__main__" and not _script():
            name = text[len(module) + 1 :]
            digests[f"{module}.{name}"] = _digest(_notebook_code(name, set()))
        elif (
            module and module not in digests and (sources := _sources(module, within, as_imported))
        ):
            digests[module] = _digest(map(repr, sorted(sources.items())))
    return digests


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()[:12]


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, Mapping | list):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _texts(child)


def _entry_points(env_ids: set[str]) -> Iterator[str]:
    """Of the envs that the running script has registered."""
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    for entry in (registry[env_id].entry_point for env_id in env_ids & registry.keys()):
        if isinstance(entry, str) or hasattr(entry, "__qualname__"):
            yield entry if isinstance(entry, str) else f"{entry.__module__}:{entry.__qualname__}"


def _module_in(text: str) -> str | None:
    match = _NAME.fullmatch(text)
    return match and (match[1] or match[2])


def _sources(module: str, within: Path | None, as_imported: bool) -> dict[str, str]:
    sources: dict[str, str] = {}
    waiting, seen = [module], set()
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        for name, path in _files(wanted, within):
            if name not in sources:
                package = name if path.name == "__init__.py" else name.rpartition(".")[0]
                sources[name], imports = _parsed(_read(name, path, as_imported), package)
                waiting += imports
    return sources


def _files(module: str, within: Path | None) -> Iterator[tuple[str, Path]]:
    """The user's files that importing this name would run: its packages', and its own."""
    parts, folders = module.split("."), [str(within)] if within else None
    if parts[0] == "__main__":
        script = _script()
        yield from ([("__main__", script)] if script and not within and is_users(script) else [])
        return
    for depth, part in enumerate(parts, 1):
        name = ".".join(parts[:depth])
        try:
            # By the last part alone, which does not need the package to have been imported.
            spec = _top_level(name) if folders is None else PathFinder.find_spec(part, folders)
        except (ImportError, ValueError):
            return
        if spec is None or (spec.origin and not (spec.has_location and is_users(spec.origin))):
            return
        folders = list(spec.submodule_search_locations or [])
        if spec.origin and Path(spec.origin).is_file():
            yield name, Path(spec.origin)


def _script() -> Path | None:
    """None in a notebook, and where the program came from standard input."""
    path = Path(getattr(sys.modules["__main__"], "__file__", None) or "")
    return path if path.is_file() else None


def _top_level(name: str) -> ModuleSpec | None:
    """The working directory comes first, as it will when the module is imported."""
    here = None if name in sys.modules else PathFinder.find_spec(name, [str(Path.cwd())])
    return here if here and here.origin else find_spec(name) or here


def _read(name: str, path: Path, as_imported: bool) -> bytes:
    if not as_imported or name not in sys.modules:
        return path.read_bytes()
    spec = sys.modules[name].__spec__  # a reload makes a new one
    if name not in _as_imported or _as_imported[name][0] is not spec:
        _as_imported[name] = spec, path.read_bytes()
    return _as_imported[name][1]


def _parsed(source: bytes, package: str) -> tuple[str, list[str]]:
    """The code in a standard layout, and the modules that it may import."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a compiled module, or one whose import will say why
        return hashlib.sha256(source).hexdigest(), []
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                imports += [f"{origin}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and ":" in str(node.value):  # an entry point
            imports += filter(None, [_module_in(str(node.value))])
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    return ast.unparse(tree), imports


def _notebook_code(name: str, seen: set[str]) -> Iterator[str]:
    """A notebook has no file. Its objects stand in: their bytecode, and the globals it reads."""

    def describe(thing: Any) -> Iterator[str]:
        if isinstance(thing, CodeType):
            yield thing.co_code.hex() + " ".join(thing.co_names)
            for constant in thing.co_consts:
                yield from describe(constant)
            for used in thing.co_names:
                yield from _notebook_code(used, seen)
        elif isinstance(thing, bool | int | float | str | tuple):
            yield repr(thing)
        elif isinstance(thing, type) and thing.__module__ == "__main__":
            own = [x for key, x in vars(thing).items() if key not in ("__doc__", "__firstlineno__")]
            for part in (*thing.__bases__, *own):
                yield from describe(part)
        elif getattr(thing, "__module__", None) == "__main__" and hasattr(thing, "__code__"):
            for part in (thing.__code__, *(thing.__defaults__ or ())):
                yield from describe(part)

    if name not in seen:
        seen.add(name)
        yield from describe(vars(sys.modules["__main__"]).get(name))

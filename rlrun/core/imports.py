"""Finding the user's own code by name."""

import importlib
import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any

from rlrun.core.errors import Refusal


def find_modules_in_working_directory() -> None:
    """A console script, unlike `python`, starts without the working directory on its path."""
    here = str(Path.cwd())
    if here not in sys.path:
        sys.path.insert(0, here)
    importlib.invalidate_caches()


def is_rlruns(thing: Any) -> bool:
    """Whether a class or a function is rlrun's own, and not a user's or a library's."""
    return bool(thing.__module__.startswith("rlrun."))


def resolve(name: str, key: str) -> Any:
    """The object called `module:name` or `module.name`, which the config holds at `key`."""
    module_name, _, attribute = name.partition(":") if ":" in name else name.rpartition(".")
    if not module_name.startswith("rlrun."):
        find_modules_in_working_directory()
    if not all(part.isidentifier() for part in f"{module_name}.{attribute}".split(".")):
        raise Refusal(f"{key}={name} does not name a Python object. Write it as module:name.")
    try:
        importlib.import_module(module_name)
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise Refusal(
                f"{key}={name}: there is no module '{missing}'. "
                "Install it, or run from the folder that holds it."
            ) from None
        raise Refusal(f"{key}={name}: importing it raised {_located(error)}") from error
    try:
        return pkgutil.resolve_name(f"{module_name}:{attribute}")
    except AttributeError:
        raise Refusal(f"{key}={name}: module '{module_name}' has no '{attribute}'.") from None


def _located(error: Exception) -> str:
    said = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):  # which names its own place
        return said
    frames = [one for one in traceback.extract_tb(error.__traceback__) if one.name == "<module>"]
    return f"{said} ({frames[0].filename}, line {frames[0].lineno})" if frames else said

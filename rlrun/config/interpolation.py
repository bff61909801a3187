"""Resolving `${...}`, and writing text so that it is not resolved."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from hydra.core.utils import setup_globals
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.tree import Key, Tree, dotted, lookup
from rlrun.core.errors import Refusal

MAX_EXPANSION = 10_000  # values copied by interpolations; 100 characters count as one more
# An unescaped ${path}, or a resolver that takes a path. Leading dots make it relative.
REFERENCE = re.compile(
    r"(?<!\\)(?:\\\\)*\$\{\s*(?:oc\.(?:select|dict\.values):\s*)?(\.*)([\w.\[\]-]+)"
)
AS_TEXT = r"Write \${ to keep it as text."


def map_text(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, dict):
        return {name: map_text(value, change) for name, value in node.items()}
    if isinstance(node, list):
        return [map_text(value, change) for value in node]
    return change(node) if isinstance(node, str) else node


def escaped(node: Any) -> Any:
    """What `resolved` turns back into `node`."""
    return map_text(node, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def resolved(values: Tree, where: Callable[[Key], str]) -> Tree:
    references = [key for key, value in _walk(values, ()) if _refers(value)]
    if not references:
        return values
    # ${hydra:x} would read the config of whichever Hydra app is running.
    values = dict(map_text(values, lambda text: re.sub(r"(?<!\\)\$\{hydra:", "${hydra.", text)))
    sizes: dict[Key, int] = {}
    key: Key = ()
    try:
        if sum(_expansion(values, key, sizes) for key in references) > MAX_EXPANSION:
            raise Refusal(f"Interpolations copy more than {MAX_EXPANSION:,} values. Use fewer.")
        setup_globals()
        config = OmegaConf.create(values)
        for key in references:
            node: Any = config
            for name in key:
                node = node[name]
            if OmegaConf.is_config(node):
                node = OmegaConf.to_container(node, resolve=True)
            lookup(values, key[:-1])[key[-1]] = node
    except OmegaConfBaseException as error:
        key = key or tuple(str(error.full_key).split("."))
        cause = str(error).splitlines()[0]
        hint = (
            "It is known in advance only with hydra.run.dir." if "output_dir" in cause else AS_TEXT
        )
        raise Refusal(f"{where(key)}Cannot resolve {dotted(key)}: {cause}. {hint}") from None
    except RecursionError:
        raise Refusal("Interpolations refer to each other in a circle or a long chain.") from None
    return values


def _refers(value: Any) -> bool:
    return isinstance(value, str) and "${" in value


def _walk(node: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    if isinstance(node, dict | list):
        for name, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _walk(value, (*key, name))
    else:
        yield key, node


def _expansion(values: Tree, key: Key, sizes: dict[Key, int]) -> int:
    """How many values the node at `key` stands for. Like aliases, references can multiply."""
    if key not in sizes:
        size = 0
        for inner, value in _walk(lookup(values, key, None), key):
            size += 1 + len(str(value)) // 100
            for dots, path in REFERENCE.findall(str(value)):
                start = inner[: -len(dots)] if dots else ()
                size += _expansion(values, (*start, *re.findall(r"[\w-]+", path)), sizes)
        sizes[key] = size
    return sizes[key]

"""Stores a state as JSON with its arrays in safetensors. Nothing here is pickled."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from rlrun.core.errors import RunError
from rlrun.core.records import State

_ARRAY, _PAIRS = "__array__", "__pairs__"  # the second holds a dict whose keys are not all text


def file_names(stem: str) -> tuple[str, str]:
    return f"{stem}.json", f"{stem}.safetensors"


def save(state: State, folder: Path, stem: str) -> None:
    arrays: dict[str, Any] = {}

    def plain(node: Any, path: str) -> Any:
        if hasattr(node, "requires_grad"):  # a tensor; reading a result need not import torch
            node = node.numpy(force=True)
        if isinstance(node, np.ndarray) and node.dtype.kind in "biuf":
            name = f"{path}#{len(arrays)}" if path in arrays else path
            arrays[name] = np.require(node, requirements="C")
            return {_ARRAY: name}
        if isinstance(node, Mapping):
            items = {key: plain(value, f"{path}/{key}") for key, value in node.items()}
            if all(isinstance(key, str) and key not in (_ARRAY, _PAIRS) for key in items):
                return items
            return {_PAIRS: [[plain(key, path), value] for key, value in items.items()]}
        if isinstance(node, list | tuple):
            return [plain(item, f"{path}/{index}") for index, item in enumerate(node)]
        if isinstance(node, np.generic):
            return node.item()
        if node is None or isinstance(node, str | int | float):
            return node
        raise RunError(
            f"A checkpoint cannot hold the {type(node).__name__} at {path}. Let state_dict return "
            "only dicts, lists, numbers, text, numeric arrays and tensors."
        )

    tree, tensors = file_names(stem)
    (folder / tree).write_text(json.dumps(plain(state, stem)), encoding="utf-8")
    save_file(arrays, folder / tensors)
    arrays.clear()  # `plain` refers to itself, and would hold them until the next collection
    with suppress(OSError):  # safetensors lets only the owner read; not every disk has modes
        shutil.copymode(folder / tree, folder / tensors)


def load(folder: Path, stem: str) -> State:
    tree, tensors = file_names(stem)
    arrays = load_file(folder / tensors)

    def restore(node: dict[str, Any]) -> Any:
        if _PAIRS in node:
            return {_hashable(key): x for key, x in node[_PAIRS]}
        return arrays[node[_ARRAY]] if _ARRAY in node else node

    state: State = json.loads((folder / tree).read_bytes(), object_hook=restore)
    return state


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key

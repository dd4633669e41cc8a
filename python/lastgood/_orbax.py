"""Reads Orbax's checkpoints, through Orbax, for an import."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ._errors import UsageError
from ._frameworks import require
from ._state import dtypes

_OF_A_STEP, _OF_A_TREE = "_CHECKPOINT_METADATA", "_METADATA"


def is_folder(path: Path) -> bool:
    """Return whether it is a checkpoint, one item of it, or a manager's folder of steps."""
    return path.is_dir() and any(any(path.glob(it)) for it in (_OF_A_STEP, _OF_A_TREE, f"*/{_OF_A_STEP}"))


def load(path: Path) -> tuple[int | None, Any]:
    """Return the step that the folder's name gives, and the tree. Of a manager's steps, it takes the last."""
    jax = require("jax", "an Orbax checkpoint")
    orbax = require("orbax.checkpoint", "an Orbax checkpoint")
    if not (path / _OF_A_STEP).exists() and not (path / _OF_A_TREE).exists():
        steps = [it.parent for it in path.glob(f"*/{_OF_A_STEP}") if _step(it.parent) is not None]
        if not steps:
            raise UsageError(f"{path} has no finished step of Orbax's; give the folder of one checkpoint")
        path = max(steps, key=lambda it: _step(it) or 0)
    try:
        if (path / _OF_A_TREE).exists():
            return _step(path), _tree(jax, orbax, path)
        items = {it.parent.name: _tree(jax, orbax, it.parent) for it in sorted(path.glob(f"*/{_OF_A_TREE}"))}
        items |= {it.parent.name: json.loads(it.read_bytes()) for it in sorted(path.glob("*/metadata"))}
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise UsageError(f"Orbax cannot read {path}: {type(error).__name__}: {error}") from error
    if not items:
        raise UsageError(f"{path} holds neither a pytree nor JSON; restore it with Orbax, and commit what you need")
    return _step(path), items["default"] if list(items) == ["default"] else items


def _step(path: Path) -> int | None:
    digits = path.name.rpartition("_")[2]
    return int(digits) if digits.isdecimal() else None


def _tree(jax: Any, orbax: Any, path: Path) -> Any:
    """Arrays come to the host, since the devices that wrote them need not be here."""

    def how(leaf: Any) -> Any:
        is_array = type(leaf) is orbax.metadata.ArrayMetadata
        return orbax.RestoreArgs(restore_type=np.ndarray if is_array else None)

    def storable(leaf: Any) -> Any:
        is_foreign = isinstance(leaf, np.ndarray) and leaf.dtype not in dtypes.NUMPY_NAMES
        return jax.device_put(leaf, jax.local_devices(backend="cpu")[0]) if is_foreign else leaf

    with orbax.PyTreeCheckpointer() as reader:
        described = reader.handler.metadata(import_module("etils.epath").Path(path)).tree
        return jax.tree.map(storable, reader.restore(path, restore_args=jax.tree.map(how, described)))

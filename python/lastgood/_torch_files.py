"""Converts checkpoints to and from `torch.save` files. Nothing that a file names is imported or called."""

import argparse
import contextlib
import errno
import json
import os
import pathlib
import pickle
import re
import types
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ._errors import UnavailableError, UsageError
from ._frameworks import require

SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pth.tar")
INDEX = "pytorch_model.bin.index.json"


def is_named(path: Path, importing: bool) -> bool:
    """Return whether a path is a `torch.save` file by its name, or an index of such shards, or a folder with either."""
    if path.is_dir():
        return importing and not any(path.glob("*.safetensors")) and any(path.glob("pytorch_model*.bin"))
    return path.name.lower().endswith((*SUFFIXES, ".bin.index.json") if importing else SUFFIXES)


def save(state: Any, path: Path) -> None:
    write_atomically(path, lambda file: _torch().save(state, file))


def write_atomically(path: Path, write: Callable[[BinaryIO], object]) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise UsageError(f"{path}: it is not a regular file; give a file's name")
    draft = path.with_name(f".lastgood-export-{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        _sync_folder(path.parent)
    except (OSError, RuntimeError, pickle.PicklingError) as error:
        raise UnavailableError(f"cannot write {path}: {error}") from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    except OSError as error:
        # Some file systems cannot sync a folder, and always say so.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(folder)


def load(path: Path) -> Any:
    if path.is_dir():
        path = path / INDEX if (path / INDEX).exists() else path / "pytorch_model.bin"
    if path.suffix.lower() != ".json":
        return _load(path)
    try:
        shards = dict(json.loads(path.read_bytes())["weight_map"])
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not an index of shards with a weight_map: {error!r}") from error
    if outside := [name for name in shards.values() if not isinstance(name, str) or Path(name).name != name]:
        raise UsageError(f"{path} names the shard {outside[0]!r}, which is not a file beside it")
    files = {name: _load(path.with_name(name)) for name in dict.fromkeys(shards.values())}
    if lost := [
        name for name, file in shards.items() if not isinstance(files[file], Mapping) or name not in files[file]
    ]:
        raise UsageError(f"{path} says that {lost[0]!r} is in {shards[lost[0]]}, which lacks it")
    return {name: files[file][name] for name, file in shards.items()}


def _allowing_plain_classes(torch: Any) -> Any:
    """Let `torch.load` build the classes that only hold values, as most training scripts' files have them."""
    if not hasattr(torch.serialization, "get_unsafe_globals_in_checkpoint"):
        # Before 2.6, torch cannot be told of them.
        return contextlib.nullcontext()
    makers: list[Any] = [np.float32(0).__reduce__()[0], np.empty(0).__reduce__()[0]]
    # NumPy 2 has renamed the module that files name these by.
    allowed = [(it, f"numpy.{core}.multiarray.{it.__name__}") for it in makers for core in ("core", "_core")]
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdFDSU"}
    classes = [argparse.Namespace, types.SimpleNamespace, pathlib.PosixPath, np.ndarray, np.dtype, *dtypes]
    before = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([it for it in (*allowed, *classes) if it not in before])


def _load(path: Path) -> Any:
    torch = _torch()
    if not path.is_file():
        raise UsageError(f"{path}: it is not a regular file")
    try:
        with path.open("rb") as file:
            zipped = file.read(2) == b"PK"
    except OSError as error:
        raise UnavailableError(f"cannot read {path}: {error.strerror}") from error
    if not zipped:
        raise UsageError(
            f"{path} is not a torch.save file, or is in the format from before PyTorch 1.6, which cannot be read "
            "safely. If you trust the file, load it yourself and commit what it holds"
        )
    try:
        with _allowing_plain_classes(torch):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # A damaged pickle can raise any exception.
        if found := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise UsageError(
                f"{path} holds a pickled {found[1]}, and only tensors and plain values are read. "
                "If you trust the file, load it yourself and commit the parts that you need"
            ) from error
        raise UsageError(f"{path} is not a whole torch.save file of tensors and plain values") from error


def _torch() -> Any:
    return require("torch", "a torch.save file")

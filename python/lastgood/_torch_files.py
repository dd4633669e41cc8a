"""Converts checkpoints to and from `torch.save` files. Nothing that a file names is imported or called."""

import errno
import os
import pickle
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._errors import NotFoundError, UnavailableError, UsageError
from ._frameworks import require
from ._state.decode import Decoder, decoding, top_level
from ._state.encode import Encoder

SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pth.tar")


def commit(run: _native.Run, path: Path, step: int, key: str | None) -> None:
    """Commit a file's contents without this process's random generators, which have nothing to do with them."""
    if (steps := run.steps(None)) and steps[-1] >= step:
        raise UsageError(
            f"{run.path} has a checkpoint at step {steps[-1]}, and an import never replaces one; "
            "give a later step, or a new run"
        )
    state = _load(path)
    for part in reversed(key.split("/") if key else []):
        state = {part: state}
    encoder = Encoder()
    values = encoder.pairs(state if isinstance(state, Mapping) else {path.stem: state}, ())
    run.commit(step, encoder.tensors, values, 0, False)


def save(checkpoint: _native.Checkpoint, path: Path, key: str | None) -> None:
    """Read the part that `key` names, and no other, and save it."""
    torch, decoder = _torch(), Decoder(checkpoint)
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise UsageError(f"{path}: it is not a regular file; give a file's name")
    with decoding(checkpoint):
        nodes = top_level(checkpoint, decoder)[0]
        if key is None:
            state = {name: decoder.value(node) for name, node in nodes.items()}
        else:
            state = decoder.value(_find(decoder, nodes, key))
    decoder.reads.run()
    draft = path.with_name(f".lastgood-export-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        _sync_folder(path.parent)
    except FileNotFoundError:
        raise NotFoundError(f"{path.parent} does not exist; check the path") from None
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


def _find(decoder: Decoder, nodes: dict[Any, Any] | list[Any] | None, key: str) -> Any:
    pairs = nodes.items() if isinstance(nodes, dict) else enumerate(nodes or [])
    named = {str(name): node for name, node in pairs}
    first, _, rest = key.partition("/")
    if key in named:
        return named[key]
    if first in named:
        return _find(decoder, decoder.children(named[first]), rest)
    raise NotFoundError(f"there is no key {key!r}; choose from: {list(named)[:24]}")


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

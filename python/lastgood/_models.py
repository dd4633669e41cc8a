"""Exports models: the mean of several checkpoints, and a folder that `from_pretrained` loads."""

import contextlib
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _native, _state, _torch_files
from ._errors import NotFoundError, UnavailableError, UsageError, warn
from ._frameworks import is_torch, loaded_torch
from ._retention import retention
from ._state.encode import Encoder
from ._state.objects import pretrained


class Configs:
    """Notes the config of each Hugging Face model at the top of a state, when a handle first commits it."""

    def __init__(self, books: _native.Books) -> None:
        self._books = books
        self._seen: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def note(self, state: Mapping[Any, Any]) -> None:
        for key, value in state.items():
            if isinstance(key, str) and is_torch(value, "nn.Module") and self._seen.get(key) is not value:
                self._seen[key] = value
                try:
                    description = pretrained.describe(value)
                except Exception as error:  # The commit does not need it.
                    warn([f"the config of {key!r} cannot be stored, so it cannot be exported as a folder: {error!r}"])
                    continue
                if description:
                    self._books.set_note(f"pretrained/{key}", _state.encode_config(description))


def description(books: _native.Books, key: str) -> dict[str, Any]:
    if (node := books.note(f"pretrained/{key}")) is None:
        raise NotFoundError(
            f"the run has no config for {key!r}: a folder is for a transformers or PEFT model at the top of the state. "
            "For other weights, give a file's name, such as model.safetensors"
        )
    return dict(_state.decode_config(node))


def write_configs(folder: Path, files: Mapping[str, str]) -> None:
    for name in ("config.json", "generation_config.json", "adapter_config.json"):
        if name in files:
            _torch_files.write_atomically(folder / name, lambda file, text=files[name]: file.write(text.encode()))  # type: ignore[misc]


def mean(states: Iterable[Any]) -> Any:
    """Average floating-point tensors in double precision, one state at a time. Any other value is the last state's."""
    sums: dict[tuple[Any, ...], Any] = {}

    def add(place: tuple[Any, ...], tensor: Any) -> Any:
        wide = tensor.detach().double() if is_torch(tensor) else tensor.astype(np.float64)
        if count > 1 and (place not in sums or sums[place][0] != count - 1 or sums[place][1].shape != wide.shape):
            raise UsageError(f"the checkpoints differ in {'/'.join(map(str, place))!r}, so they cannot be averaged")
        sums[place] = count, wide if count == 1 else sums[place][1] + wide
        return tensor

    def divide(place: tuple[Any, ...], tensor: Any) -> Any:
        value = sums.pop(place)[1] / count
        return value.to(tensor.dtype) if is_torch(tensor) else np.asarray(value, tensor.dtype)

    count, last = 0, None
    for count, state in enumerate(states, 1):  # noqa: B007, as `add` reads it
        last = _with_floats(state, (), add)
    return _with_floats(last, (), divide)


def _with_floats(value: Any, place: tuple[Any, ...], change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(item, (*place, key), change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_floats(item, (*place, index), change) for index, item in enumerate(value))
    is_float = is_torch(value) and value.is_floating_point() and value.layout is loaded_torch().strided
    return change(place, value) if is_float or (isinstance(value, np.ndarray) and value.dtype.kind == "f") else value


@contextlib.contextmanager
def as_checkpoint(state: Mapping[Any, Any], beside: Path) -> Iterator[_native.Checkpoint]:
    """Put values in a run of their own for a while, since the writers of files read checkpoints."""
    try:
        beside.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".lastgood-export-", dir=beside.parent)
    except OSError as error:
        raise UnavailableError(f"cannot write in {beside.parent}: {error.strerror}") from error
    with scratch as folder:
        keep, encoder = retention(None, None, None, False), Encoder()
        run = _native.Run(
            folder, readonly=False, config=None, keep=keep, compress=False, mirror=(None, None), ranks=None
        )
        try:
            values = encoder.pairs(state, ())
            encoder.synchronize()
            run.commit(0, encoder.tensors, [], values, 0, False)
            yield run.load(None, None, 0)
        finally:
            run.close(True)

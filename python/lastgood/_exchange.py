"""A run's calls for importing and exporting files."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from . import _models, _native, _orbax, _state, _torch_files
from ._arguments import attempt_id, local_path, name_of, path_of, rank_id, whole
from ._errors import NotFoundError, UnavailableError, UsageError, warn
from ._native import Checkpoint
from ._state.encode import Encoder

Format = Literal["safetensors", "npy", "npz", "torch", "orbax", "pretrained", "tensorboard", "csv", "jsonl"]

_SCALAR_FORMATS = ("tensorboard", "csv", "jsonl")


class Exchange:
    """The part of `Run` that reads and writes the files of other tools."""

    _native: _native.Run
    _world_size: int

    def import_file(
        self,
        path: str | os.PathLike[str],
        *,
        step: int | None = None,
        key: str | None = None,
        format: Format | None = None,
    ) -> None:
        """Commit a file's tensors as a new checkpoint, or add its scalars to the timeline.

        Tensors come from safetensors (a file, an index or a model's folder), `.npy`, `.npz`, Orbax's folders,
        or a `torch.save` file, which is read with `weights_only=True`. Scalars come from event files, CSV or JSON.

        Args:
            step: the checkpoint's step, by default 0 or that of Orbax's folder. It must be after any that the run has.
            key: the part of the state to put the file's contents under, such as `"model"`.
            format: the kind of file, if its name does not say.
        """
        file = _file(path)
        if self._world_size > 1:
            raise UsageError("import a file before the job starts, or on one rank with distributed=False")
        if not file.exists():
            raise NotFoundError(f"{file} does not exist; check the path")
        kind = _format(file, format, importing=True)
        if kind in _SCALAR_FORMATS:
            _refuse(kind, step=step, key=key)
            _native.Exchange(self._native).import_scalars(file, kind)
        else:
            step, key = None if step is None else whole(step, "a step"), check_key(key)
            if kind == "orbax":
                named, tree = _orbax.load(file)
                self._commit_imported(tree, file, (named or 0) if step is None else step, key)
            elif kind == "torch":
                self._commit_imported(_torch_files.load(file), file, step or 0, key)
            else:
                _native.Exchange(self._native).import_tensors(file, kind, step or 0, key)
        warn(self._native.take_warnings())

    def _commit_imported(self, state: Any, file: Path, step: int, key: str | None) -> None:
        """Commit a file's contents without this process's random generators, which have nothing to do with them."""
        if (steps := self._native.steps(None)) and steps[-1] >= step:
            raise UsageError(
                f"{self._native.path} has a checkpoint at step {steps[-1]}, and an import never replaces one; "
                "give a later step, or a new run"
            )
        for part in reversed(key.split("/") if key else []):
            state = {part: state}
        encoder = Encoder()
        values = encoder.pairs(state if isinstance(state, Mapping) else {file.stem: state}, ())
        encoder.synchronize()
        self._native.commit(step, encoder.tensors, [], values, 0, False)

    def export(
        self,
        path: str | os.PathLike[str],
        step: int | str | None = None,
        *,
        key: str | None = None,
        max_shard_size: int | None = None,
        average: Iterable[int | str] | None = None,
        scalars: str | Iterable[str] | None = None,
        format: Format | None = None,
        rank: int = 0,
        attempt: int | None = None,
    ) -> None:
        """Write a checkpoint or the scalars to a file, which appears whole or not at all.

        With a `key` and a name without an ending, it writes a folder that `from_pretrained` loads.

        Args:
            step: the checkpoint: a number, `"good"`, `"best"`, or by default the newest.
            key: write only this part of the state, under its own names, such as `"model"`.
            max_shard_size: split safetensors into shards of at most this many bytes, with an index.
            average: write the mean of these checkpoints.
            scalars: the names of the scalars to write; by default, all.
            format: the kind of file, if its name does not say.
            rank: the rank whose state or scalars to write.
        """
        file, attempt = _file(path), attempt_id(attempt)
        is_folder = format is None and not file.suffix and not _native.Exchange.format_of(file, False)
        kind = "pretrained" if is_folder and (key or average) else _format(file, format, importing=False)
        if kind in _SCALAR_FORMATS:
            _refuse(kind, step=step, key=key, max_shard_size=max_shard_size, average=average)
            _native.Exchange(self._native).export_scalars(file, kind, _names(scalars), attempt, rank_id(rank))
            return
        _refuse(kind, scalars=scalars, max_shard_size=max_shard_size if kind == "torch" else None)
        size = None if max_shard_size is None else whole(max_shard_size, "max_shard_size, in bytes,")
        checkpoints, key = self._chosen(step, average, attempt, rank), check_key(key)
        described: dict[str, Any] = {"files": {}, "names": None}
        if kind == "pretrained":
            described = _models.description(self._native.books(), key := key or "model")
            file, kind = file / f"{'adapter_' if described['names'] else ''}model.safetensors", "safetensors"
        if kind != "torch" and average is None and not described["names"]:
            _native.Exchange.export_tensors(checkpoints[0], file, kind, key, size)
        else:
            states = (_state.load(checkpoint, key, described["names"]) for checkpoint in checkpoints)
            state = next(states) if average is None else _models.mean(states)
            if kind == "torch":
                _torch_files.save(state, file)
            else:
                name = (key or "state").rpartition("/")[2]
                with _models.as_checkpoint({name: state}, file) as checkpoint:
                    _native.Exchange.export_tensors(checkpoint, file, kind, name, size)
        _models.write_configs(file.parent, described["files"])

    def _chosen(
        self, step: int | str | None, average: Iterable[int | str] | None, attempt: int | None, rank: int
    ) -> list[Checkpoint]:
        if average is not None:
            steps = list(average) if isinstance(average, Iterable) and not isinstance(average, str) else []
            if not steps or step is not None:
                raise UsageError("average takes a list of steps, such as run.steps()[-3:], in the place of step")
            return [_state.checkpoint_of(self._native, one, attempt, rank) for one in steps]
        checkpoint = _state.checkpoint_of(self._native, step, attempt, rank)
        if step is None:
            # A live run may have a newer good checkpoint by now.
            good = self._native.debugger().last_good(attempt)
            if good is None or good < checkpoint.step:
                warn([f'the run had gone wrong by step {checkpoint.step}; pass "good" to export the last good one'])
        return [checkpoint]


def _file(path: str | os.PathLike[str]) -> Path:
    file = Path(local_path(path_of(path, "a file's path"), "a file's path"))
    try:
        # This raises for a name that is too long or a folder that may not be entered, as any later access would.
        file.exists()
    except OSError as error:
        raise UnavailableError(f"cannot reach {file}: {error.strerror}") from error
    return file


def _format(path: Path, given: str | None, importing: bool) -> str:
    torch = "torch" if _torch_files.is_named(path, importing) else None
    orbax = "orbax" if importing and _orbax.is_folder(path) else None
    found = given or torch or orbax or _native.Exchange.format_of(path, importing)
    if found == "orbax" and not importing:
        raise UsageError("Orbax's format can only be imported; export to safetensors, or give run.load() to Orbax")
    if importing and found == "pretrained":
        return _format(path, None, importing)
    if found is None or found not in get_args(Format):
        cause = f"there is no format {given!r}" if given else f"the name of {path} does not say its format"
        raise UsageError(f"{cause}; pass format= with one of: {', '.join(get_args(Format))}")
    return found


def _refuse(kind: str, **arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise UsageError(f"a {kind} file takes no {' and no '.join(given)}")


def check_key(key: str | None) -> str | None:
    if key is not None and (not isinstance(key, str) or "" in key.split("/")):
        raise UsageError(f"a key is a name such as 'model', or names joined by /, not {key!r}")
    return key and name_of(key, "a key")


def _names(scalars: str | Iterable[str] | None) -> list[str]:
    if scalars is None:
        return []
    names = [scalars] if isinstance(scalars, str) or not isinstance(scalars, Iterable) else list(scalars)
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"scalars must be one or more names, not {names!r}")
    return [name_of(name, "a scalar's name") for name in names]

"""Checks the settings that say which checkpoints a run keeps."""

from __future__ import annotations

from . import _native
from ._arguments import whole
from ._errors import UsageError


def retention(last: int | None, every: int | None, best: object, readonly: bool) -> _native._Retention:
    """Return the settings in the form that Rust takes."""
    if readonly and any(rule is not None for rule in (last, every, best)):
        raise UsageError("keep_last, keep_every and keep_best are for a writer; leave them out with readonly=True")
    return _count(last, "keep_last"), _count(every, "keep_every"), _best(best)


def _count(value: int | None, what: str) -> int | None:
    # True would pass for 1, and remove nearly every checkpoint.
    if isinstance(value, bool):
        raise UsageError(f"{what} must be a whole number or None, not {value!r}")
    return None if value is None else whole(value, what, 1)


def _best(rule: object) -> tuple[str, bool] | None:
    match rule:
        case None:
            return None
        case [str(name), "min" | "max" as goal] if name:
            return name, goal == "max"
    raise UsageError(f'keep_best must be a scalar\'s name and "min" or "max", as in ("val_loss", "min"), not {rule!r}')

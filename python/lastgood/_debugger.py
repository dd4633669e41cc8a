"""A run's calls for recording tensors, setting watchpoints and replaying."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, overload

from . import _native, _state
from ._arguments import attempt_id, rank_id, whole
from ._batches import with_indices
from ._errors import UsageError, warn
from ._progress import Progress
from ._recorder import Recorder
from ._results import FoldedHit, Hit, Recorded, Replay, Stats

OnHit = Literal["warn", "stop", "pause"]
# The names of the fields in the tuples that Rust returns, in their order.
_HIT = "step", "name", "slot", "rank", "watchpoint", "value", "error_code"
_STATS = "count", "nan", "pos_inf", "neg_inf", "zero", "negative", "positive", "min", "max", "mean", "abs_mean"


class Debugging:
    """The part of `Run` that serves the debugger."""

    _progress: Progress
    _await_logs: Callable[[], None]

    def __init__(self, native: _native.Run) -> None:
        self._native = native
        self._debugger = native.debugger()
        self._recorder = Recorder(self._debugger)

    def record(self, step: int, tensors: Mapping[str, Any], *, values: bool = False) -> None:
        """Record the statistics and hash of arrays or tensors, in order, and check them against the watchpoints.

        With `values=True` their values are kept too. A new step first ends the one before.
        """
        if not isinstance(tensors, Mapping):
            raise UsageError(f'record takes a step and a dict, such as {{"x": x}}, not a {type(tensors).__name__}')
        self._record(whole(step, "a step"), [(_text(name, "a name"), 0, "", x) for name, x in tensors.items()], values)
        self._recorder.flush()
        self._warn()

    def end_step(self) -> None:
        """Say that the step's tensors are all recorded. This is where a debugger or a hit pauses the trainer."""
        self._recorder.flush()
        self._debugger.end_step()
        self._warn()

    @overload
    def watch(self, condition: Literal["recommended"], *, on_hit: OnHit = "warn") -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def watch(
        self, condition: str, *, nodes: str | Iterable[str] = (), on_hit: OnHit = "warn", **parameters: float
    ) -> int: ...
    def watch(
        self, condition: str, *, nodes: str | Iterable[str] = (), on_hit: OnHit = "warn", **parameters: float
    ) -> int | list[int]:
        """Set a watchpoint and return its id; for `"recommended"`, set that set and return a list.

        It stays set through resumes, and setting it again adds none.

        Args:
            nodes: names, scopes or `op=TYPE`; by default, all that the condition applies to.
            on_hit: whether a hit only warns, also sets `stop_requested`, or waits for `lastgood debug`.
        """
        names = [nodes] if isinstance(nodes, str) or not isinstance(nodes, Iterable) else list(nodes)
        if condition == "recommended" and (names or parameters):
            raise UsageError("the recommended watchpoints take no nodes and no parameters")
        numbers = [(name, _number(name, value)) for name, value in parameters.items()]
        names = [_text(name, "a node") for name in names]
        on_hit = "warn" if self._progress.rerun else on_hit
        self._recorder.flush()
        ids = self._debugger.watch(_text(condition, "a condition"), numbers, names, _text(on_hit, "on_hit"))
        return ids if condition == "recommended" else ids[0]

    def unwatch(self, id: int | None = None) -> None:
        """Delete a watchpoint, or all of them."""
        self._recorder.flush()
        self._debugger.unwatch(None if id is None else whole(id, "a watchpoint's id"))

    def dismiss(self, watchpoint: int | Hit | None = None) -> None:
        """Dismiss the hits so far of a watchpoint, given by its id or by one of them; or else those of all.

        They are no longer listed, and no longer hold the last good checkpoint back. Later hits count again.
        """
        id = watchpoint.watchpoint if isinstance(watchpoint, Hit) else watchpoint
        self._recorder.flush()
        self._debugger.dismiss(None if id is None else whole(id, "a watchpoint's id"))

    def watchpoints(self) -> dict[int, str]:
        """Return the watchpoints by id, written as `replay` takes them."""
        return dict(self._debugger.watchpoints())

    def hits(self, *, attempt: int | None = None) -> list[Hit]:
        """List the hits that the trainer met, by step and in execution order."""
        self._settle()
        return [Hit(**_named(_HIT, row)) for row in self._debugger.hits(attempt_id(attempt))]

    def replay(self, *conditions: str, attempt: int | None = None) -> Replay:
        """Check what was recorded against conditions such as `"tensor_too_large:max_gt=100@encoder"`.

        They need not have been set in training. With none, it looks for NaNs and infinities.
        """
        texts = [_text(condition, "a condition") for condition in conditions]
        self._settle()
        hits, first_bad_step, last_good, unmatched = self._debugger.replay(texts, attempt_id(attempt))
        self._warn()
        folded = [
            FoldedHit(**_named(_HIT, first), last_step=last_step, step_count=steps, lasting=lasting)
            for first, last_step, steps, lasting in hits
        ]
        return Replay(hits=folded, first_bad_step=first_bad_step, last_good=last_good, unmatched_watchpoints=unmatched)

    def last_good(self, *, attempt: int | None = None) -> int | None:
        """Return the newest checkpoint before the first live hit and before any lasting NaN or infinity."""
        self._settle()
        step = self._debugger.last_good(attempt_id(attempt))
        self._warn()
        return step

    def recorded(
        self, name: str, step: int | None = None, *, slot: int = 0, rank: int = 0, attempt: int | None = None
    ) -> Recorded:
        """Return a tensor's last record of `step`, or its newest of all."""
        step = None if step is None else whole(step, "a step")
        slot = whole(slot, "a slot", most=2**32 - 1)
        self._recorder.flush()
        at, op, dtype, shape, row, hash, kept = self._debugger.recorded(
            _text(name, "a name"), slot, rank_id(rank), step, attempt_id(attempt)
        )
        values = None if kept is None else _state.read_tensor(kept, as_torch=False)
        stats = Stats(**_named(_STATS, row))
        return Recorded(step=at, op=op, dtype=dtype, shape=tuple(shape), stats=stats, hash=hash, values=values)

    def batches(self, step: int, *, rank: int = 0, attempt: int | None = None) -> list[Any]:
        """List a step's batches, each a dict with its `epoch` and `position` in the state's first `Loader`.

        It has `indices` too if the loader has its own order, or if the step was watched.
        """
        place = whole(step, "a step"), rank_id(rank), attempt_id(attempt)
        batches = [_state.decode_config(node) for node in self._debugger.batches(*place)]
        return with_indices(self._native.books(), batches, *place)

    def _record(self, step: int, tensors: list[tuple[str, int, str, Any]], values: bool) -> None:
        self._recorder.add(step, tensors, bool(values))
        self._warn()

    def _settle(self) -> None:
        """Give the run whatever still waits for a device."""
        self._await_logs()
        self._recorder.flush()

    def _warn(self, *messages: str) -> None:
        if waiting := [*self._native.take_warnings(), *messages]:
            warn(waiting)


def _named(names: tuple[str, ...], row: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(names, row, strict=True))


def _text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value or value.encode(errors="replace").decode() != value:
        raise UsageError(f"{what} must be a string of valid Unicode that is not empty, not {value!r}")
    return value


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (OverflowError, TypeError, ValueError):
        raise UsageError(f"{name} must be a number, not {value!r}") from None

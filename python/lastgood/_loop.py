"""The training loop that `run.loop` gives: it resumes, commits, stops and rolls back."""

import datetime
import math
import re
import time
from collections.abc import Iterator, MutableMapping
from typing import Any

from ._arguments import whole
from ._errors import UsageError
from ._guard import Guard, Guarding

_UNITS = {
    "ms": 0.001,
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hr": 3600,
    "hour": 3600,
}


def interval(every: int | str | datetime.timedelta) -> tuple[int | None, float]:
    """Return the steps or else the seconds between two commits."""
    if not isinstance(every, str | datetime.timedelta):
        return whole(every, "commit_every", 1), math.inf
    seconds = 0.0
    if isinstance(every, datetime.timedelta):
        seconds = every.total_seconds()
    elif found := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*", every.lower()):
        seconds = float(found[1]) * (_UNITS.get(found[2]) or _UNITS.get(found[2].removesuffix("s"), 0))
    if seconds <= 0:
        raise UsageError(
            f'commit_every must be a number of steps, or a time such as "30s", "5min" or "1h", not {every!r}'
        )
    return None, seconds


def steps(
    run: Any, state: MutableMapping[Any, Any], until: float, every: tuple[int | None, float], guard: Guard | None
) -> Iterator[int]:
    """A step that raises, or leaves by `break`, never comes back here, and so is never committed."""
    guarding, pending = run._guarding(guard), None
    step = _resume(run, state, guarding)
    due = time.monotonic() + every[1]
    try:
        run._progress.guarding = guarding
        while step < until:
            yield (step := step + 1)
            run._progress.reached(step)
            if guarding:
                guarding.step_ended(last=step == until)
            stop, is_late, is_bad = run._flags(run._stop_is_due(), time.monotonic() >= due, guarding and guarding.fault)
            if is_bad and guarding:
                # The checkpoint to go back to may still be on its way.
                pending = pending and pending.wait()
                guarding.decide(step)
                step = _resume(run, state, guarding)
            elif stop or step == until:
                run.commit(step, state)
            elif is_late or (every[0] and step % every[0] == 0):
                pending, due = run.commit_async(step, state), time.monotonic() + every[1]
            if stop:
                return
    finally:
        run._progress.guarding = None


def _resume(run: Any, state: MutableMapping[Any, Any], guarding: Guarding | None) -> int:
    step: int = run.resume(state, guarding and guarding.destination())
    if guarding:
        if not run._progress.restored:
            # So that there is something to go back to.
            run.commit(0, state)
        guarding.resumed(step)
    return step

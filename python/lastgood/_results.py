"""What a run's calls return. A later release may add fields, so none of these is a tuple."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A scalar whose value at a repeated step is `now`, and was `before` in the earlier attempt."""

    step: int
    name: str
    rank: int
    before: float
    now: float


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """Training from one start or resume on. `repeated` counts the earlier values that it logged again, bit for bit.

    `difference` is the first that did not repeat. `forked_from` is the parent's path, if a fork began with it.
    `environment` has its `command`, `host`, `git` commit and `packages`.
    """

    id: int
    resumed_from: int | None
    config: Any
    repeated: int
    difference: Difference | None
    forked_from: Path | None
    environment: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A tensor's statistics. `count` is of all its elements; the signs, extremes and means are of the finite ones."""

    count: int
    nan: int
    pos_inf: int
    neg_inf: int
    zero: int
    negative: int
    positive: int
    min: float
    max: float
    mean: float
    abs_mean: float


@dataclass(frozen=True, kw_only=True)
class Recorded:
    """A tensor as it was recorded. `values` is None unless they were kept."""

    step: int
    op: str
    dtype: str
    shape: tuple[int, ...]
    stats: Stats
    hash: int
    values: Any


@dataclass(frozen=True, kw_only=True)
class Hit:
    """A watchpoint that fired, with the `value` it measured; or one that could not be checked, with an `error_code`."""

    step: int
    name: str
    slot: int
    rank: int
    watchpoint: int
    value: float | None
    error_code: int


@dataclass(frozen=True, kw_only=True)
class FoldedHit(Hit):
    """A watchpoint's first hit on a tensor, which it hit at `step_count` steps up to `last_step`.

    `lasting` says that the tensor was not finite from then to the end.
    """

    last_step: int
    step_count: int
    lasting: bool


@dataclass(frozen=True, kw_only=True)
class Replay:
    """What a replay found. `unmatched_watchpoints` are those that applied to nothing that was recorded."""

    hits: list[FoldedHit]
    first_bad_step: int | None
    last_good: int | None
    unmatched_watchpoints: list[str]


@dataclass(frozen=True, kw_only=True)
class Usage:
    """A memory counter's reading. `limit_bytes` is None if there is no limit."""

    used_bytes: int
    peak_bytes: int
    limit_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A listed variable. A placeholder has no dtype or shape, and a size of 0."""

    key: tuple[int, int]
    name: str | None
    dtype: str | None
    shape: tuple[int, ...] | None
    size_bytes: int

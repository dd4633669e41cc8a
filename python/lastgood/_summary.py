"""Computes statistics and a checksum with torch operators, so that a tensor need not leave its device."""

from __future__ import annotations

import math
from typing import Any

from . import _native

# This many elements are processed at a time, which bounds the temporary memory at about 200 MB.
CHUNK = 4 << 20
_WORD = 2**64
# The constants of SplitMix64, as signed integers.
_GOLDEN, _FIRST, _SECOND = (n - _WORD for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def begin(tensor: Any) -> Any:
    """Return a small table on the device of a tensor that is not empty, without waiting for that device."""
    import torch

    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    rows = []
    for start in range(0, len(flat), CHUNK):
        chunk = flat[start : start + CHUNK]
        x = (
            chunk.to(torch.complex128).abs().masked_fill(chunk.isnan(), math.nan)
            if chunk.is_complex()
            else chunk.double()
        )
        finite = x.isfinite()
        kept = x.where(finite, 0)
        tests = (x.isnan(), x == math.inf, x == -math.inf, kept < 0, kept > 0)
        extremes = (x.where(finite, math.inf).min(), x.where(finite, -math.inf).max())
        # Dividing first keeps the sums of huge values finite.
        kept /= len(flat)
        numbers = torch.stack([*extremes, kept.sum(), kept.abs().sum()])
        words = chunk.view(getattr(torch, f"int{8 * min(8, chunk.itemsize)}")).long()
        first = start * (len(words) // len(chunk))
        positions = torch.arange(first + 1, first + 1 + len(words), device=flat.device)
        low = _mix(words + positions * _GOLDEN)
        integers = torch.stack([*(test.sum() for test in tests), low.sum(), _mix(low).sum()])
        rows.append(torch.cat([integers, numbers.view(torch.int64)]))
    return torch.stack(rows)


def fetch(tables: list[Any]) -> list[Any]:
    """Bring tables to the host, in one transfer from each device."""
    import torch

    fetched: dict[int, Any] = {}
    for device in {table.device for table in tables}:
        own = {index: table for index, table in enumerate(tables) if table.device == device}
        joined = torch.cat(list(own.values())).cpu()
        fetched.update(zip(own, torch.split(joined, [*map(len, own.values())]), strict=True))
    return [fetched[index] for index in range(len(tables))]


def finish(table: Any, size: int) -> tuple[_native._Stats, int]:
    """Return the statistics of a tensor of `size` elements, and a checksum of its bits in row-major order."""
    import torch

    nan, pos_inf, neg_inf, negative, positive, low_sum, high_sum = table[:, :7].sum(0).tolist()
    least, most, total, magnitude = table[:, 7:].contiguous().view(torch.float64).T.tolist()
    count = size - nan - pos_inf - neg_inf
    scale = size / max(count, 1)
    counts = (size, nan, pos_inf, neg_inf, count - negative - positive, negative, positive)
    lowest, highest = (min(least), max(most)) if count else (0.0, 0.0)
    stats = (*counts, lowest, highest, sum(total) * scale, sum(magnitude) * scale)
    return stats, high_sum % _WORD * _WORD + low_sum % _WORD


def _mix(words: Any) -> Any:
    """Scramble the words one to one, so that a change in a single element always changes the sum."""
    for shift, factor in ((30, _FIRST), (27, _SECOND), (31, 1)):
        words = (words ^ ((words >> shift) & ((1 << (64 - shift)) - 1))) * factor
    return words

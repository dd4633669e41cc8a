"""Chooses the samples and the seeds of each batch. Checkpoints depend on every constant here."""

import hashlib
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Indices are computed about this many at a time, so that NumPy's cost per call is spread over small batches.
_BLOCK = 2048


class Task(NamedTuple):
    """One rank's batch. `start` is its position in the epoch, and `end` is where the next step's samples begin."""

    epoch: int
    start: int
    end: int
    indices: list[Any]
    seeds: tuple[int, ...]


class Order(NamedTuple):
    """One rank's part of the endless sequence of batches over `length` samples.

    All ranks take their samples from one order, so a position in it does not depend on their number.
    """

    length: int
    batch_size: int
    seed: int
    shuffle: bool
    drop_last: bool
    rank: int
    world_size: int

    @property
    def stride(self) -> int:
        """The number of samples in a full batch of every rank."""
        return self.batch_size * self.world_size

    def exhausted(self, start: int) -> bool:
        """Return whether an epoch has no batch left after `start` samples."""
        return self.length - start < (self.stride if self.drop_last else 1)

    def tasks(self, epoch: int, start: int) -> Iterator[Task]:
        """Yield every batch from this point on."""
        while True:
            if self.exhausted(start):
                epoch, start = epoch + 1, 0
            spans = list(islice(self.spans(start), max(_BLOCK // self.batch_size, 1)))
            indices = iter(self.indices(epoch, [(first, count) for first, count, _ in spans]))
            for first, count, end in spans:
                yield Task(epoch, first, end, list(islice(indices, count)), words(b"batch", self.seed, epoch, first))
            start = spans[-1][2]

    def indices(self, epoch: int, spans: list[tuple[int, int]]) -> list[int]:
        """Return the samples at some positions of an epoch, each stretch given by its first and its count."""
        block = np.concatenate([np.arange(first, first + count, dtype=np.uint64) for first, count in spans])
        if self.shuffle:
            block = _permute(block, self.length, words(b"order", self.seed, epoch))
        return list(block.tolist())

    def dealt(self, items: Iterator[Any], ahead: int = 0) -> Iterator[tuple[int, list[Any], int]]:
        """Deal out items of unknown number as `spans` would.

        For each step, yield how many all ranks take, this rank's, and how many were left, counted up to `ahead`.
        """
        wanted, window = max(self.stride + (self.world_size if self.world_size > 1 else 0), ahead), list[Any]()
        while True:
            window += islice(items, wanted - len(window))
            if (span := next(self._replace(length=len(window)).spans(0), None)) is None:
                return
            first, count, taken = span
            yield taken, window[first : first + count], len(window)
            del window[:taken]

    def spans(self, start: int) -> Iterator[tuple[int, int, int]]:
        """For each step left in the epoch, yield this rank's first position, its sample count and the step's end."""
        rank, ranks = self.rank, self.world_size
        while not self.exhausted(start):
            left = self.length - start
            taken = min(left, self.stride)
            if not self.drop_last and 0 < left - taken < ranks and left >= 2 * ranks:
                # A rank without a batch would hang the others, so the last step gets a sample for each.
                taken = left - ranks
            each, more = divmod(taken, ranks)
            if each or rank < more:
                yield start + rank * each + min(rank, more), each + (rank < more), start + taken
            else:
                yield (rank - more) % self.length, 1, start + taken
            start += taken


def words(purpose: bytes, *numbers: int) -> tuple[int, ...]:
    """Return eight random 64-bit numbers that depend only on the arguments."""
    message = struct.pack(f"<{len(numbers)}Q", *numbers)
    return struct.unpack("<8Q", hashlib.blake2b(message, person=purpose).digest())


def permutation(count: int, key: int) -> list[int]:
    """Return the numbers below `count` in a random order. Unlike NumPy's own, it is the same in every release."""
    # SplitMix64, which is one to one, so no two sort as equals.
    mixed = np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return list(np.argsort(mixed).tolist())


def _permute(positions: NDArray[np.uint64], length: int, keys: tuple[int, ...]) -> NDArray[np.uint64]:
    """Map positions below `length` one to one onto indices below `length`."""
    # Narrower halves mix too slowly to shuffle a tiny dataset evenly.
    bits = max((length - 1).bit_length(), 6)
    indices = _feistel(positions, bits, keys)
    # Following an index's cycle until it is back in range keeps the map one to one.
    outside = np.flatnonzero(indices >= np.uint64(length))
    while len(outside):
        indices[outside] = _feistel(indices[outside], bits, keys)
        outside = outside[indices[outside] >= np.uint64(length)]
    return indices


def _feistel(values: NDArray[np.uint64], bits: int, keys: tuple[int, ...]) -> NDArray[np.uint64]:
    left_bits, right_bits = bits - bits // 2, bits // 2
    left, right = values >> np.uint64(right_bits), values & np.uint64((1 << right_bits) - 1)
    for key in keys:
        # SplitMix64's multipliers; the top bits of the product are the best mixed.
        mixed = (right + np.uint64(key)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        left, right = right, left ^ (mixed >> np.uint64(64 - left_bits))
        left_bits, right_bits = right_bits, left_bits
    joined: NDArray[np.uint64] = (left << np.uint64(right_bits)) | right
    return joined

"""Interleaved timing, and the table that the benchmarks print."""

import mmap
import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

Trial = Callable[[], float]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def interleave(trials: Mapping[str, Trial], rounds: int) -> dict[str, float]:
    """Run each trial once a round, in a rotating order, and return the median of what each reports."""
    names = list(trials)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            times[name].append(trials[name]())
    return {name: statistics.median(values) for name, values in times.items()}


def report(work: str, ours: float, peers: Mapping[str, float], target: float | None, unit: str = "s") -> None:
    """Print our figure as a ratio to the best peer's."""
    ratio = ours / min(peers.values())
    verdict = "no target" if target is None else f"at most {target:g}: {'met' if ratio <= target else 'MISSED'}"
    others = "; ".join(f"{name} {value:.4g}" for name, value in peers.items())
    print(f"| {work} | {ours:.4g} {unit} | {others} | {ratio:.3g} | {verdict} |", flush=True)


def files(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in files(path))


def sync(path: Path, *, evict: bool = False) -> None:
    """Make a file or a folder's files durable, and perhaps drop them from the page cache."""
    for file in files(path):
        descriptor = os.open(file, os.O_RDONLY)
        os.fsync(descriptor)
        if evict:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def warm(path: Path) -> None:
    """Bring a file or a folder's files into the page cache."""
    for file in files(path):
        with file.open("rb") as opened:
            while opened.read(1 << 20):
                pass


def remove(path: Path) -> None:
    """Delete, and let the file system finish, so that the next trial does not pay for it."""
    for file in files(path) if path.exists() else []:
        file.unlink()
    for folder in sorted([path, *path.rglob("*")], reverse=True) if path.exists() else []:
        folder.rmdir()
    os.sync()


def direct_write(path: Path, total: int) -> float:
    """Time writing one ready buffer over and over, past the page cache: the least that `total` bytes can cost."""
    block = mmap.mmap(-1, 16 << 20)
    block.write(os.urandom(len(block)))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    blocks = round(total / len(block))
    took = seconds(lambda: [os.write(descriptor, block) for _ in range(blocks)]) + seconds(lambda: os.fsync(descriptor))
    os.close(descriptor)
    remove(path)
    return took * total / (blocks * len(block))

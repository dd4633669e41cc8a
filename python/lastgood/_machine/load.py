"""Samples the use of the CPU, the memory, the disk and the GPUs."""

import contextlib
import ctypes
import functools
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from .. import _native
from .._errors import Error

# The first samples come sooner, so that a short run has some.
_FIRST_SECONDS, _SECONDS = 1, 10
_GIB = 2**30


def sample_in_background(books: _native.Books, folder: Path, ended: threading.Event) -> None:
    """Sample until `ended` is set. One rank of each host does it."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        threading.Thread(target=_sample, args=(books, folder, ended), name="lastgood-machine", daemon=True).start()


def _sample(books: _native.Books, folder: Path, ended: threading.Event) -> None:
    pause, before = _FIRST_SECONDS, _ticks()
    while not ended.wait(pause):
        now, values = _ticks(), list(_gpus())
        if now[1] > before[1]:
            values.append(("cpu percent", 100 * (1 - (now[0] - before[0]) / (now[1] - before[1]))))
        with contextlib.suppress(OSError, KeyError):
            memory, own = _kibibytes("/proc/meminfo"), _kibibytes("/proc/self/status")
            values.append(("memory percent", 100 * (1 - memory["MemAvailable"] / memory["MemTotal"])))
            values.append(("process memory GiB", own["VmRSS"] * 1024 / _GIB))
        with contextlib.suppress(OSError):
            values.append(("disk free GiB", shutil.disk_usage(folder).free / _GIB))
        # The flusher tells of a failing disk.
        with contextlib.suppress(Error):
            books.log_machine(values)
        pause, before = min(2 * pause, _SECONDS), now


def _ticks() -> tuple[int, int]:
    """Return the idle time of all CPUs so far, and their whole time."""
    try:
        ticks = [int(it) for it in Path("/proc/stat").read_text().split(maxsplit=9)[1:9]]
    except OSError:
        return 0, 0
    return ticks[3] + ticks[4], sum(ticks)


def _kibibytes(file: str) -> dict[str, int]:
    lines = (line.split() for line in Path(file).read_text(errors="replace").splitlines())
    return {words[0].rstrip(":"): int(words[1]) for words in lines if words[2:] == ["kB"]}


def _gpus() -> Iterator[tuple[str, float]]:
    if not (nvml := _nvml()) or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count := ctypes.c_uint())):
        return
    # Each call returns 0 if it has worked.
    for index in range(count.value):
        device, use, memory = ctypes.c_void_p(), (ctypes.c_uint * 2)(), (ctypes.c_ulonglong * 3)()
        if not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
            if not nvml.nvmlDeviceGetUtilizationRates(device, use):
                yield f"gpu {index} percent", use[0]
            if not nvml.nvmlDeviceGetMemoryInfo(device, memory):
                yield f"gpu {index} memory GiB", memory[2] / _GIB


@functools.cache
def _nvml() -> ctypes.CDLL | None:
    """The driver's own library, so that no package is needed."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return None if nvml.nvmlInit_v2() else nvml

"""Runs torch's loader workers so that they outlast a signal to the process group, but never the trainer."""

import atexit
import functools
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing import resource_tracker, util
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from .._signals import SIGNALS
from . import _seeding

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.0


class Options(NamedTuple):
    """The arguments that decide how batches are loaded, and not what they hold."""

    num_workers: int
    pin_memory: bool
    prefetch_factor: int
    worker_init_fn: Callable[[int], None] | None
    context: BaseContext | None
    timeout: float


class Stream:
    """The items of `fetcher` for `tasks`, in order. Its workers end when it is closed or dropped, or at exit."""

    def __init__(self, fetcher: Dataset[Any], tasks: Iterator[Any], options: Options) -> None:
        self._stop: Callable[[], object] | None = None
        loader = functools.partial(
            DataLoader,
            fetcher,
            batch_size=None,
            sampler=tasks,
            collate_fn=_unchanged,
            pin_memory=options.pin_memory,
            # Without its own generator, a DataLoader draws from the global one.
            generator=torch.Generator(),
        )
        if not options.num_workers:
            self._batches = iter(loader())
            return
        context = options.context or multiprocessing.get_context()
        if context.get_start_method() == "forkserver":
            # The server would die of the group's signal, and its workers would then count as dead.
            context = multiprocessing.get_context("spawn")
        stopping, started = context.RawValue("b", 0), list[Any]()
        # Unlike `weakref.finalize`, this also runs in a trainer started by multiprocessing, and never in a fork.
        self._stop = util.Finalize(self, _stop, (stopping, started), exitpriority=0)
        # Exit hooks run in reverse order, so this comes before the one that turns torch's own shutdown off.
        atexit.register(self._stop)
        # Workers inherit the mask, which shields them until `_start_worker` has run.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            if context.get_start_method() == "spawn":
                # Starting the tracker unblocks SIGTERM.
                resource_tracker.ensure_running()
                signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
            self._batches = iter(
                loader(
                    num_workers=options.num_workers,
                    prefetch_factor=options.prefetch_factor,
                    worker_init_fn=functools.partial(_start_worker, os.getpid(), stopping, options.worker_init_fn),
                    multiprocessing_context=context,
                    timeout=options.timeout,
                )
            )
            started.append(self._batches)
        except BaseException:
            self.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def __next__(self) -> Any:
        return next(self._batches)

    def close(self) -> None:
        """End the workers."""
        if self._stop is not None:
            self._stop()
            atexit.unregister(self._stop)


def _unchanged(batch: Any) -> Any:
    return batch


def _stop(stopping: Any, started: list[Any]) -> None:
    stopping.value = 1
    for batches in started:
        batches._shutdown_workers()
        for worker in batches._workers:
            worker.join(2 * _GRACE_SECONDS)
            # Only a worker that is stuck while holding the GIL is still there.
            worker.kill()
            worker.join()


def _start_worker(trainer: int, stopping: Any, user_init: Callable[[int], None] | None, worker: int) -> None:
    threading.Thread(target=_watch, args=(trainer, stopping), daemon=True).start()
    _seeding.in_worker = True
    signal.set_wakeup_fd(-1)
    for number in SIGNALS:
        # Programs that the dataset starts would inherit SIG_IGN, but not a handler.
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    # Users' code expects to find its own dataset there.
    info: Any = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)
    if user_init is not None:
        user_init(worker)


def _watch(trainer: int, stopping: Any) -> None:
    """End this worker with its trainer, even in the middle of a sample."""
    while os.getppid() == trainer and not stopping.value:
        time.sleep(_POLL_SECONDS)
    if stopping.value:
        time.sleep(_GRACE_SECONDS)
    os._exit(0)

"""Logs numbers that JAX is still computing, once they are there, so that `log` does not wait for the device."""

import queue
import threading
from typing import Any

from . import _native
from ._errors import Error, UsageError


def held(name: str, array: Any) -> Any:
    """Return a copy of an array of one element, which the next step cannot donate. It does not wait for the value."""
    try:
        if array.size == 1 and array.dtype.kind != "c":
            return array.addressable_data(0).copy()
        cause = f"an array of {array.dtype} {list(array.shape)}; wrap it in lastgood.Image, Histogram or Audio"
    except (AttributeError, NotImplementedError, RuntimeError, TypeError):
        cause = "no array with data; call log outside jit, and before the array is donated"
    raise UsageError(f"cannot log {name!r}: it is {cause}")


class Awaited:
    """A thread logs the calls in their order. It ends whenever it has caught up."""

    def __init__(self, native: _native.Run) -> None:
        self._native = native
        self._calls: queue.SimpleQueue[tuple[int, dict[str, Any], bool]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self.thread: threading.Thread | None = None
        self._messages: list[str] = []
        self._pause = False
        self._failure: Error | None = None

    def add(self, step: int, values: dict[str, Any], gauge: bool) -> tuple[list[str], bool]:
        """Return the warnings of the earlier calls, and whether a debugger wants a pause."""
        with self._lock:
            self._calls.put((step, values, gauge))
            if self.thread is None:
                self.thread = threading.Thread(target=self._work, name="lastgood-log")
                self.thread.start()
        return self._news()

    def wait(self) -> list[str]:
        """Return the warnings, once every call has been logged."""
        if thread := self.thread:
            thread.join()
        return self._news()[0]

    def _news(self) -> tuple[list[str], bool]:
        with self._lock:
            messages, pause, failure = self._messages, self._pause, self._failure
            self._messages, self._pause, self._failure = [], False, None
        if failure:
            raise failure
        return messages, pause

    def _work(self) -> None:
        while True:
            with self._lock:
                if self._calls.empty():
                    self.thread = None
                    return
            step, values, gauge = self._calls.get()
            try:
                numbers = {name: it if type(it) is float else float(it.item()) for name, it in values.items()}
                messages, pause = self._native.log(step, numbers, gauge)
            except Exception as error:  # A computation that has failed raises here.
                self._failure = error if isinstance(error, Error) else UsageError(f"cannot log step {step}: {error}")
                continue
            with self._lock:
                self._messages, self._pause = self._messages + messages, self._pause or pause

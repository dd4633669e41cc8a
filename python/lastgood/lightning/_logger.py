"""Stores the values that Lightning logs as a run's scalars."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

from .._run import Run
from ..torch import SummaryWriter
from ._callback import RunCallback
from ._loops import FitLoop
from ._pl import Logger, TrainerFn

_GAUGES = ("DeviceStatsMonitor.*", "*_per_sec", "*[/_]mfu", "train/time", "validate/time")


class _Experiment(SummaryWriter):
    """Lightning asks for it before the run is open, so it looks the run up at each call."""

    def __init__(self, callback: RunCallback) -> None:
        self._callback, self._warned = callback, set()

    @property
    def _run(self) -> Run:  # type: ignore[override]
        return self._callback.run


class RunLogger(Logger):
    """Logs under the run's steps, since Lightning's own count from 0 and restart for validation batches."""

    def __init__(self, callback: RunCallback, loop: FitLoop, gauges: Iterable[str]) -> None:
        super().__init__()
        self._callback, self._loop = callback, loop
        self._gauges = (*_GAUGES, *gauges)
        self._writer = _Experiment(callback)

    @property
    def experiment(self) -> SummaryWriter:
        return self._writer

    @property
    def name(self) -> str:
        return "lightning_logs"

    @property
    def version(self) -> str:
        return PurePath(self._callback._path).name

    @property
    def save_dir(self) -> str:
        # This is `trainer.log_dir` if there is no other logger, and profilers write there.
        return self._loop.trainer.default_root_dir

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing: each checkpoint holds them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        trainer = self._loop.trainer
        # A later `validate` would replace the value by which a checkpoint was judged.
        if not trainer.is_global_zero or trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        # The batches of one validation would all fall on one step.
        if trainer.validating and trainer._logger_connector._first_loop_iter is not None:
            return
        groups: dict[bool, dict[str, float]] = {}
        for name, value in metrics.items():
            groups.setdefault(any(fnmatchcase(name, pattern) for pattern in self._gauges), {})[name] = value
        for gauge, values in groups.items():
            self._callback.run.log(max(trainer.global_step, self._loop.upcoming), values, gauge=gauge)

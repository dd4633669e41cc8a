"""Turns Lightning's signals into flags, so that the update under way is finished and committed first."""

import signal
from types import FrameType
from unittest.mock import patch

from .. import _signals
from ._pl import Trainer, _SignalConnector


class Signals(_SignalConnector):
    """While `defers` is set, the handlers only set flags. Lightning's own would talk to other ranks, and can hang."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        self.defers = self.terminated = self.requeue_due = False

    def register_signal_handlers(self) -> None:
        self.terminated = self.requeue_due = False
        self.defers = self.trainer.state.fn == "fit"
        super().register_signal_handlers()

    def requeue(self) -> None:
        """Ask SLURM to start the job again. The run has the checkpoint, so no file is written."""
        self.requeue_due = False
        with patch.object(self.trainer, "save_checkpoint", lambda *_: None):
            super()._slurm_sigusr_handler_fn(signal.SIGUSR1, None)  # type: ignore[arg-type]

    def _sigterm_notifier_fn(self, signum: int, frame: FrameType) -> None:
        if self.defers:
            self.terminated = True
        else:
            super()._sigterm_notifier_fn(signum, frame)

    def _slurm_sigusr_handler_fn(self, signum: int, frame: FrameType) -> None:
        if callable(ours := self._original_handlers.get(signum)):
            ours(signum, frame)
        if self.defers:
            self.requeue_due = True
        else:
            super()._slurm_sigusr_handler_fn(signum, frame)

    @staticmethod
    def _has_already_handler(signum: int) -> bool:
        # Lightning leaves the requeue to any handler that it finds, and that of `handle_signals` does none.
        is_ours = signum != signal.SIGTERM and _signals.only_sets_flags(signum)
        return not is_ours and _SignalConnector._has_already_handler(signum)

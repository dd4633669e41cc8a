"""The callback that holds the run, and checks a fit before it starts."""

import os
from typing import Any

from .._errors import ClosedError, UsageError, warn
from .._guard import Guard, Guarding
from .._open import open
from .._run import Run
from ..torch import Loader
from ._loop_state import loaders_of
from ._pl import BatchSizeFinder, Callback, LearningRateFinder, LightningModule, Trainer


class RunCallback(Callback):
    """The callback that `attach` returns. It holds the run, and says whether `fit` was asked to stop."""

    def __init__(self, run: Run | str | os.PathLike[str], options: dict[str, Any], guard: Guard | None) -> None:
        self._guard = guard
        self._guarding: Guarding | None = None
        self._path = os.fspath(run.path if isinstance(run, Run) else run)
        self._run = run if isinstance(run, Run) else None
        self._owned = self._run is None
        self._options = options
        self._stopped = False

    @property
    def run(self) -> Run:
        """The run. One that was given as a path is open from the trainer's `setup` hooks to its `teardown`."""
        if self._run is None:
            raise ClosedError(f"the run {self._path!r} is open only while the trainer works; use lastgood.open")
        return self._run

    @property
    def stopped(self) -> bool:
        """Whether the last `fit` returned early because the run was asked to stop."""
        return self._stopped

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Open the run, if it was given as a path."""
        if any(isinstance(other, BatchSizeFinder | LearningRateFinder) for other in vars(trainer)["callbacks"]):
            raise UsageError("a tuner's trial steps would be committed to the run; tune before you call attach")
        if self._owned:
            # Only now does the process group exist.
            self._run = open(self._path, **self._options)
        self._guarding = self.run._guarding(self._guard) if stage == "fit" else None

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Close the run that `setup` opened."""
        self._release(None)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Close the run that `setup` opened, as one that failed."""
        self._release(exception)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Warn of loaders with which a resume would not be exact."""
        notes = [
            f"a {type(loader).__name__} does not save its place, so a resume in the middle of an epoch will repeat "
            "some samples and skip others; train on a lastgood.torch.Loader, or give attach resumable_data=True"
            for loader in loaders_of(trainer.fit_loop)
            if not hasattr(loader, "state_dict")
        ]
        for loader in loaders_of(trainer.fit_loop.epoch_loop.val_loop):
            if isinstance(loader, Loader):
                notes.append("a Loader goes on where it stopped, so validations will differ; validate on a DataLoader")
            elif getattr(loader, "persistent_workers", False) and getattr(loader, "generator", None) is None:
                notes.append(
                    "a validation loader with persistent workers draws from torch's generator once in each process, "
                    "so a resume will not be exact; give it generator=torch.Generator()"
                )
        if notes and trainer.is_global_zero:
            warn(list(dict.fromkeys(notes)))

    def _release(self, error: BaseException | None) -> None:
        if self._owned and self._run is not None:
            run, self._run = self._run, None
            run.__exit__(None if error is None else type(error), error, None)

"""TensorBoard's writer, into a run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import UsageError, warn
from .._media import Audio, Histogram, Image
from .._media.base import numbers
from .._run import Run
from .._state import encode_config


class SummaryWriter:
    """Takes the calls of `torch.utils.tensorboard.SummaryWriter`, and logs to a run.

    Without a `global_step`, a value goes to the step that the run has reached. Any other `add_` call, such as
    `add_graph`, does nothing and warns once. The options of TensorBoard's writer are accepted, and not needed.
    """

    def __init__(self, run: Run, *args: Any, **options: Any) -> None:
        if not isinstance(run, Run):
            raise UsageError(f"SummaryWriter takes an open run, as lastgood.open(path) gives, not {run!r}")
        self._run = run
        self._warned: set[str] = set()

    @property
    def log_dir(self) -> str:
        """The run's folder."""
        return str(self._run.path)

    def get_logdir(self) -> str:
        """Return the run's folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log a number, always with 64 bits."""
        self._log({tag: scalar_value}, global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log numbers as `main_tag/name`."""
        self._log({main_tag: tag_scalar_dict}, global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None) -> None:
        """Log a text. It is shown as it is, and not as Markdown."""
        self._log({tag: str(text_string)}, global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image. As in TensorBoard, anything but bytes is taken to go from 0 to 1."""
        pixels = numbers(img_tensor, "an image")
        pixels = pixels if pixels.dtype == np.uint8 else (np.nan_to_num(pixels * 255.0).clip(0, 255)).astype(np.uint8)
        self._log({tag: Image(pixels, layout=dataformats)}, global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """Log a matplotlib figure, or a list of them."""
        self._log({tag: Image(figure)}, global_step, walltime)
        if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            for one in figure if isinstance(figure, list) else [figure]:
                pyplot.close(one)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log a histogram. By default it has 64 bins of one width."""
        if isinstance(bins, str) and bins == "tensorflow":
            bins = min(64, max_bins or 64)
        histogram = Histogram(values, bins=bins)
        if max_bins and len(histogram.counts) > max_bins:
            histogram = Histogram(values, bins=max_bins)
        self._log({tag: histogram}, global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: float,
        sum: float,
        sum_squares: float,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a histogram that has been counted already."""
        edges = np.clip([float(min), *numbers(bucket_limits, "a histogram")], float(min), float(max))
        self._log({tag: Histogram(bins=edges, counts=bucket_counts)}, global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log a sound, with samples from -1 to 1."""
        self._log({tag: Audio(snd_tensor, sample_rate)}, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Add the hyperparameters to the run's config, and log the metrics."""
        if not isinstance(hparam_dict, Mapping):
            raise UsageError(f"hparam_dict must be a dict, not a {type(hparam_dict).__name__}")
        self._run._progress.books.add_to_config(encode_config(hparam_dict))
        self._log(metric_dict, global_step, None)

    def flush(self) -> None:
        """Make what was logged durable now."""
        if not self._run._native.is_closed():
            self._run.flush()

    def close(self) -> None:
        """Flush. The run stays open."""
        self.flush()

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("add_"):
            raise AttributeError(f"lastgood's SummaryWriter has no attribute {name!r}")
        return functools.partial(self._warn_once, f"a run does not hold what {name} gives, so those calls do nothing")

    def _warn_once(self, message: str, /, *args: object, **kwargs: object) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn([message])

    def _log(self, values: Mapping[str, Any], step: Any, walltime: float | None) -> None:
        if walltime is not None:
            self._warn_once("walltime is ignored: a run notes the time at which a value is logged")
        if step is None:
            step = self._run._progress.step or 0
        self._run.log(int(step) if isinstance(step, float) else step, values)

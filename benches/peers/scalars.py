"""Logging and reading scalars, beside TensorBoard, which is given fewer since it is timed by the value."""

from pathlib import Path

import numpy as np
from measure import files, interleave, remove, report, seconds, size
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.utils.tensorboard import SummaryWriter

import lastgood

OURS, THEIRS = 1_000_000, 30_000


def run(folder: Path, rounds: int) -> None:
    values = np.random.default_rng(0).random(OURS).tolist()
    ours, theirs = folder / "run", folder / "tensorboard"

    def log() -> None:
        with lastgood.open(ours) as run:
            for step, value in enumerate(values):
                run.log(step, {"loss": value})

    def add_scalar() -> None:
        with SummaryWriter(theirs) as writer:
            for step, value in enumerate(values[:THEIRS]):
                writer.add_scalar("loss", value, step)

    def log_ours() -> float:
        remove(ours)
        return seconds(log) / OURS * 1e6

    def log_theirs() -> float:
        remove(theirs)
        return seconds(add_scalar) / THEIRS * 1e6

    times = interleave({"ours": log_ours, "TensorBoard": log_theirs}, rounds)
    report("log one scalar", times.pop("ours"), times, 1 / 50, "µs")
    report("its space, everything counted", size(ours) / OURS, {"TensorBoard": size(theirs) / THEIRS}, 1, "bytes")

    def read() -> list[float]:
        with lastgood.open(ours, readonly=True) as run:
            return run.scalars("loss")[1]  # type: ignore[return-value]

    def load() -> list[float]:
        events = LegacyEventFileLoader(str(files(theirs)[0])).Load()
        return [value.simple_value for event in events for value in event.summary.value]

    assert np.array_equal(read(), values) and np.array_equal(load(), np.float32(values[:THEIRS]))
    trials = {"ours": lambda: seconds(read) / OURS * 1e6, "TensorBoard": lambda: seconds(load) / THEIRS * 1e6}
    times = interleave(trials, rounds)
    report("open and read 1M scalars, each", times.pop("ours"), times, 1 / 100, "µs")

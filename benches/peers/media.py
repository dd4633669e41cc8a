"""Logging images beside TensorBoard, and what many images and many runs cost."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import torch
from measure import interleave, report, seconds
from torch.utils.tensorboard import SummaryWriter

import lastgood


def picture(step: int) -> torch.Tensor:
    """Smooth shapes with some noise, which compress about as a photograph does."""
    torch.manual_seed(step)
    smooth = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), size=256, mode="bicubic")[0]
    return (smooth + 0.02 * torch.randn(3, 256, 256)).clamp(0, 1)


def run(folder: Path, rounds: int) -> None:
    pictures = [picture(step) for step in range(100)]

    def held(log: Callable[[int, torch.Tensor], None]) -> float:
        total = 0.0
        for step, image in enumerate(pictures):
            total += seconds(lambda: log(step, image))  # noqa: B023
            time.sleep(0.005)
        return total / len(pictures) * 1e3

    with lastgood.open(folder / "ours") as ours, SummaryWriter(folder / "theirs") as theirs:
        trials = {
            "ours": lambda: held(lambda step, image: ours.log(step, {"x": lastgood.Image(image)})),
            "TensorBoard": lambda: held(lambda step, image: theirs.add_image("x", image, step)),
        }
        times = interleave(trials, rounds)
    report("loop held by a 256 by 256 image", times.pop("ours"), times, 0.2, "ms")
    many_images(folder, [lastgood.Image(it) for it in pictures], rounds)
    many_runs(folder, rounds)


def many_images(folder: Path, images: list[lastgood.Image], rounds: int) -> None:
    for name in ("with", "without"):
        with lastgood.open(folder / name) as run:
            for step in range(1, 10_001):
                run.log(step, {"loss": 1 / step} | ({"x": images[step % 100]} if name == "with" else {}))
                if step % 5 == 0:
                    run.flush()

    def opening(name: str) -> float:
        return seconds(lambda: lastgood.open(folder / name, readonly=True).close()) * 1e3

    def logging(name: str) -> float:
        with lastgood.open(folder / name) as run:
            return seconds(lambda: [run.log(step, {"other": 0.5}) for step in range(100_000)]) * 10

    for work, trial, unit, times in ("open a run", opening, "ms", 7), ("log a scalar", logging, "µs", 1):
        found = interleave({name: lambda name=name, it=trial: it(name) for name in ("with", "without")}, times * rounds)
        report(f"{work}, after 10,000 images", found.pop("with"), found, None, unit)


def many_runs(folder: Path, rounds: int) -> None:
    for steps in (100, 100_000):
        with lastgood.open(folder / f"{steps}", config={"lr": 0.1}) as run:
            for step in range(1, steps + 1):
                run.log(step, {"loss": 1 / step, "accuracy": 1 - 1 / step})
        for count in (100, 1000):
            for number in range(count):
                target = folder / f"{count} of {steps}" / str(number)
                shutil.copytree(folder / f"{steps}", target, ignore=shutil.ignore_patterns("db"))
        paths = {f"{count} runs": folder / f"{count} of {steps}" for count in (100, 1000)}
        times = interleave(
            {name: lambda it=it: seconds(lambda: lastgood.runs(it)) for name, it in paths.items()}, rounds
        )
        report(f"`lastgood.runs` on 1,000 runs of {steps:,} steps", times.pop("1000 runs"), times, 15)

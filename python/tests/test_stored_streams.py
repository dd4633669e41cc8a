"""A streamed, guarded job that a release stored must go on as it did there. Run this file to write a new format's."""

import math
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from fixtures import new_fixture

import lastgood
from lastgood.torch import Loader

FIXTURES = Path(__file__).parents[2] / "tests" / "fixtures"
BAD_SAMPLE = 50


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(60))


class Positioned(torch.utils.data.IterableDataset):
    position = 0

    def __iter__(self):
        while self.position < 25:
            self.position += 1
            yield 100 * self.position + random.randrange(100)

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def train(run, start=None):
    torch.manual_seed(0)
    loaders = {
        "stream": Loader(Stream(), 3, seed=1, shuffle_buffer=8),
        "positioned": Loader(Positioned(), 2, seed=2, shuffle_buffer=4),
        "sampled": Loader(range(9), 2, seed=3, sampler=torch.utils.data.RandomSampler(range(9))),
    }
    if start:
        run.resume(loaders, start)
    for step in run.loop(loaders, 24, commit_every=4, guard="loss"):
        batches = {name: next(loader).tolist() for name, loader in loaders.items()}
        run.log(step, {name: first + 10_000 * rest[-1] if rest else first for name, (first, *rest) in batches.items()})
        run.log(step, {"loss": math.nan if BAD_SAMPLE in batches["stream"] else 1.0})


def media():
    return {
        "text": "é",
        "image": lastgood.Image(np.arange(24, dtype=np.uint8).reshape(4, 2, 3), caption="ramp", layout="HWC"),
        "histogram": lastgood.Histogram(counts=[1, 2], bins=[0.0, 0.5, 1.0]),
        "table": lastgood.Table([[1, "a"], [None, 2.5]], columns=["x", "y"]),
        "audio": lastgood.Audio(np.array([0, 99, -99], np.int16), 8000),
    }


def described(value):
    if isinstance(value, str):
        return value
    fields = {
        name: getattr(value, name, None) for name in ("caption", "sample_rate", "edges", "counts", "columns", "rows")
    }
    return repr((type(value), fields, value.to_numpy().tolist() if hasattr(value, "to_numpy") else None))


def scalars(run):
    return {name: run.scalars(name)[1].tolist() for name in run.scalar_names()}


@pytest.fixture(params=sorted(FIXTURES.glob("format-*/streams")), ids=lambda path: path.parent.name)
def run(request, tmp_path):
    with lastgood.open(shutil.copytree(request.param, tmp_path / "run")) as run:
        yield run


def test_its_media_and_its_rollback_are_read(run):
    assert {name: described(run.media(name)[0][1]) for name in run.media_names()} == {
        name: described(value) for name, value in media().items()
    }
    assert [(it.cause, len(it.skipped)) for it in run.rollbacks()] == [("data", 1)]


@pytest.mark.parametrize("start", [4, 12, 20])
def test_it_repeats_its_batches_and_skips_the_bad_one_again(run, start):
    before, rollbacks = scalars(run), run.rollbacks()
    train(run, start)
    assert len(before["loss"]) == 24 and (scalars(run), run.rollbacks()) == (before, rollbacks)


if __name__ == "__main__":
    with new_fixture(sys.argv[1]) as opened:
        train(opened)
        opened.log(24, media())

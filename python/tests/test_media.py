"""Texts, images, histograms, tables and sounds: what goes in, and how it follows the timeline."""

import io
import json
import math
import os
import subprocess
import sys
import wave

import numpy as np
import pandas
import PIL.Image
import pytest
import torch
from matplotlib.figure import Figure

import lastgood
from lastgood import Audio, Histogram, Image, Table

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def stored(run, value):
    run.log(1, {"value": value})
    ((step, found),) = run.media("value")
    assert step == 1
    return found


def command(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "lastgood", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def test_an_image_is_the_same_from_every_source(run):
    tensor = torch.from_numpy(PIXELS).permute(2, 0, 1)
    sources = [PIXELS, PIXELS / 255, PIXELS.tolist(), tensor, (tensor / 255).requires_grad_(), tensor[None]]
    for value in [*map(Image, sources), PIL.Image.fromarray(PIXELS), Image(PIXELS.swapaxes(0, 1), layout="whc")]:
        assert np.array_equal(stored(run, value).to_numpy(), PIXELS)
    for values, expected in [
        ([-1, 0, 1.0], [0, 128, 255]),
        ([math.nan, 0.5, 1], [128, 128, 255]),
        ([True, False], [255, 0]),
    ]:
        assert stored(run, Image(np.array([values]))).to_numpy().ravel().tolist() == expected
    figure = Figure(figsize=(2, 1), dpi=50, facecolor="red")
    assert np.array_equal(stored(run, figure).to_numpy(), np.full((50, 100, 4), [255, 0, 0, 255]))


def test_a_batch_or_a_list_is_a_grid_and_the_source_may_change(run):
    batch = torch.arange(10.0).view(10, 1, 1, 1).repeat(1, 1, 2, 2).bfloat16() / 255
    run.log(1, {"value": Image(batch, caption="ten")})
    batch.zero_()
    ((_, grid),) = run.media("value")
    assert (grid.caption, grid.to_numpy()[::2, ::2, 0].tolist()) == ("ten", [[*range(8)], [8, 9, *[0] * 6]])
    both = stored(run, [Image(PIXELS, caption="a"), Image(np.ones((2, 2)), caption="b")])
    assert (both.caption, both.to_numpy().shape, both.to_numpy()[0, 7].tolist()) == ("a; b", (5, 14, 3), [255] * 3)


def test_the_other_kinds_come_back(run):
    assert stored(run, "é\n<b>\0") == "é\n<b>\0"
    histogram = stored(run, Histogram(torch.tensor([0, 1, 1, 4, math.nan, math.inf]), bins=2))
    assert (histogram.edges.tolist(), histogram.counts.tolist()) == ([0, 2, 4], [3, 1])
    assert [stored(run, Histogram(it)).counts.sum() for it in ([1e20] * 3, [math.nan], [0])] == [3, 0, 1]
    rows = [[2**70, "a"], [math.inf, None]]
    columns = {"n": [2**70, math.inf], "s": ["a", None]}
    records = [dict(zip("ns", row, strict=True)) for row in rows]
    for table in (
        Table(rows, columns="ns"),
        Table(columns),
        Table(records),
        Table(pandas.DataFrame(columns, dtype=object)),
    ):
        assert (stored(run, table).columns, stored(run, table).rows) == (["n", "s"], rows)
    sound = stored(run, Audio(torch.tensor([[0, 0.5, 2], [0, -0.5, -2]]), 8000, caption="two"))
    assert (sound.sample_rate, sound.caption) == (8000, "two")
    assert np.allclose(sound.to_numpy(), [[0, 0], [0.5, -0.5], [1, -1]], atol=1e-4)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Image(np.zeros(5)), "needs the axes H and W"),
        (lambda: Image(np.zeros((2, 5, 6, 7))), "1, 3 or 4 channels"),
        (lambda: Image(torch.zeros(1).expand(10**5, 10**5)), "limited to 67,108,864"),
        (lambda: Image("cat.png"), "needs real numbers"),
        (lambda: Histogram([]), "needs real numbers"),
        (lambda: Histogram([1], bins=10**9), "bins must be"),
        (lambda: Table([[1, 2], [3]]), "row 1 has 1"),
        (lambda: Table([[Image(PIXELS)]]), "log that by itself"),
        (lambda: Audio(np.zeros((20, 20)), 8000), "at most 8 channels"),
    ],
)
def test_a_bad_value_is_refused_when_it_is_made(make, cause):
    with pytest.raises(lastgood.UsageError, match=cause):
        make()


def test_a_refused_value_loses_nothing_else(run):
    cycle = {}
    cycle["again"] = cycle
    for step, (bad, cause) in enumerate([("x" * (2**26 + 1), "64 MiB"), (np.ones(3), "wrap it"), (cycle, "16 deep")]):
        with pytest.raises(lastgood.UsageError, match=cause):
            run.log(step, {"good": "too", "bad": bad})
        run.log(step, {"eval": {"loss": 0.5, "by": {3: "class"}}})
    assert (run.scalar_names(), run.media_names()) == (["eval/loss"], ["eval/by/3"])
    assert len(run.scalars("eval/loss")[0]) == len(run.media("eval/by/3")) == 3
    with pytest.raises(lastgood.NotFoundError, match="eval/by/3"):
        run.media("evil")


def noise(step, attempt):
    return np.random.default_rng([step, attempt]).integers(0, 256, (64, 64, 3), np.uint8)


def test_media_follow_resumes_forks_the_mirror_gc_and_verify(tmp_path):
    def check(path, expected, **options):
        with lastgood.open(path, readonly=True) as run:
            assert [step for step, _ in run.media("noise", **options)] == list(range(1, len(expected) + 1))
            for (step, image), attempt in zip(run.media("noise", **options), expected, strict=True):
                assert np.array_equal(image.to_numpy(), noise(step, attempt))

    path, url = tmp_path / "run", (tmp_path / "bucket").as_uri()
    for attempt, last in (1, 90), (2, 50):
        with lastgood.open(path, mirror=url) as run:
            for step in range(run.resume({}) + 1, last + 1):
                run.log(step, {"noise": Image(noise(step, attempt))})
                run.commit(step, {}) if step in (20, 40) else run.flush()
            fork = run.fork(tmp_path / f"fork{attempt}", 20)
    assert len(os.listdir(path / "packs")) < 10
    for place in path, url:
        check(place, [1] * 40 + [2] * 10)
    check(path, [1] * 90, attempt=1)
    check(fork, [1] * 20, attempt=1)
    command("gc", path, "--abandoned")
    check(path, [1] * 40, attempt=1)
    assert sum(pack.stat().st_size for pack in (path / "packs").iterdir()) < 55 * 64 * 64 * 3
    command("verify", path)
    largest = max((path / "packs").iterdir(), key=lambda pack: pack.stat().st_size)
    largest.write_bytes(b"?" * largest.stat().st_size)
    os.rename(tmp_path / "bucket", tmp_path / "gone")
    (path / "mirror" / "url").unlink()
    assert "media of steps" in command("verify", path, status=1)


def test_what_a_commit_covers_survives_a_kill(tmp_path):
    script = "import os, sys, lastgood; run = lastgood.open(sys.argv[1])"
    script += "; run.log(1, {'x': lastgood.Image([[0, 9]])}); run.commit(1, {}); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -9
    with lastgood.open(tmp_path) as run:
        assert run.resume({}) == 1 and run.media("x")[0][1].to_numpy().ravel().tolist() == [0, 9]


def test_the_command_lists_media_and_writes_files_inside_its_folder(run, tmp_path):
    run.log(3, {"../..": "\x1b[31mred", "a" * 300: Audio([0.0, 0.5], 8000), "eval": {"x": Image(PIXELS)}})
    run.flush()
    names = json.loads(command("media", run.path, "--json"))["media"]
    assert [it["kind"] for it in names] == ["text", "audio", "image"]
    assert "\x1b" not in (listed := command("media", run.path, "../..")) and "red" in listed
    text, sound, image = json.loads(command("media", run.path, "--to", tmp_path / "out", "--json"))["files"]
    assert len(list((tmp_path / "out").rglob("3.*"))) == 3
    with open(text) as words, wave.open(sound) as reader, open(image, "rb") as png:
        assert (words.read(), reader.getnframes()) == ("\x1b[31mred", 2)
        assert np.array_equal(PIL.Image.open(io.BytesIO(png.read())), PIXELS)


def test_runs_are_listed_for_a_data_frame(tmp_path):
    url = (tmp_path / "bucket").as_uri()
    for name, rate in ("a", 0.1), ("b", 0.2):
        with lastgood.open(tmp_path / "runs" / name, mirror=f"{url}/{name}", config={"opt": {"lr": rate}}) as run:
            for step, loss in enumerate([3, rate, math.nan], 1):
                run.log(step, {"loss": loss})
    for place in tmp_path / "runs", url:
        frame = pandas.DataFrame(lastgood.runs(place))
        columns = ["status", "step", "config/opt/lr", "min/loss", "max/loss", "non_finite_from"]
        assert frame[columns].values.tolist() == [["finished", 3, rate, rate, 3, 3] for rate in (0.1, 0.2)]
        assert frame["last/loss"].isna().all() and frame["path"][1].endswith("/b")
    with pytest.raises(lastgood.NotFoundError):
        lastgood.runs(tmp_path / "nowhere")

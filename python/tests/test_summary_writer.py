"""Our writer beside TensorBoard's, and event files in both directions."""

import io
import json
import re
import subprocess
import sys
import time
import urllib.request

import lightning
import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.tensorboard import SummaryWriter

import lastgood

PICTURE = torch.linspace(0, 1, 3 * 4 * 6).view(3, 4, 6)


def write(writer):
    with writer:
        writer.add_scalar("loss", torch.tensor(0.5), global_step=1)
        writer.add_text("remark", "<b>hello</b>", 2)
        writer.add_image("one", PICTURE, 3)
        writer.add_image("flat", PICTURE[0].numpy(), 3, dataformats="HW")
        writer.add_images("many", PICTURE.repeat(10, 1, 1, 1), 4)
        writer.add_histogram("weights", torch.arange(1.0, 101), 5)
        writer.add_histogram_raw("raw", 0, 2, 3, 0, 0, [1, 2], [1, 2], 5)
        writer.add_audio("tone", torch.tensor([[0, 0.5, -0.5]]), 6, sample_rate=8000)
        writer.add_hparams({"lr": 0.1, "layers": 2, "name": "x"}, {}, run_name=".")


def contents(run):
    found = {"config": run.config, "loss": run.scalars("loss")[1].tolist()}
    for name in run.media_names():
        ((step, value),) = run.media(name)
        if isinstance(value, lastgood.Histogram):
            value = value.counts.sum(), value.edges[0], value.edges[-1]
        elif isinstance(value, lastgood.Image):
            value = value.to_numpy()[..., 0 if name == "flat" else slice(3)].tolist()
        elif isinstance(value, lastgood.Audio):
            value = value.sample_rate, value.to_numpy().round(3).tolist()
        found[name] = step, value
    return found


def test_the_same_calls_give_the_same_run_directly_by_import_and_by_export(tmp_path):
    write(SummaryWriter(tmp_path / "logs"))
    with (
        lastgood.open(tmp_path / "direct") as direct,
        lastgood.open(tmp_path / "imported") as imported,
        lastgood.open(tmp_path / "again") as again,
    ):
        write(lastgood.torch.SummaryWriter(direct, flush_secs=5))
        imported.import_file(tmp_path / "logs")
        direct.export(tmp_path / "board", format="tensorboard")
        again.import_file(tmp_path / "board")
        assert contents(direct) == contents(imported) == contents(again)
        assert len(contents(direct)) == 9 and direct.config == {"lr": 0.1, "layers": 2, "name": "x"}


def test_the_real_tensorboard_shows_an_export(tmp_path):
    with lastgood.open(tmp_path / "run") as run:
        write(lastgood.torch.SummaryWriter(run))
        run.log(7, {"table": lastgood.Table({"word": ["cat"], "count": [3]})})
        run.export(tmp_path / "board", format="tensorboard")
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", tmp_path / "board", "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen([*command, "--load_fast=false"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127[\d.:]+/", line)))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def get(route):
                return direct.open(f"{url}data/plugin/{route}").read()

            while b"table" not in get("text/tags"):
                time.sleep(0.1)
            (image,) = json.loads(get("images/images?run=.&tag=one"))
            shown = PIL.Image.open(io.BytesIO(get(f"images/individualImage?{image['query']}")))
            assert np.array_equal(shown, (PICTURE.permute(1, 2, 0) * 255).byte())
            assert b"hello" in get("text/text?run=.&tag=remark") and b"cat" in get("text/text?run=.&tag=table")
            ((_, step, buckets),) = json.loads(get("histograms/histograms?run=.&tag=weights"))
            assert (step, round(sum(count for *_, count in buckets))) == (5, 100)
            assert json.loads(get("audio/audio?run=.&tag=tone"))[0]["step"] == 6
            settings = json.loads(get("hparams/experiment?request=%7B%7D"))["hparamInfos"]
            assert {it["name"] for it in settings} == {"lr", "layers", "name"}
        finally:
            server.kill()


def test_what_cannot_be_honoured_warns_once_and_hparams_change_no_config(tmp_path):
    for _ in range(2):
        with lastgood.open(tmp_path, config={"lr": 1}) as run:
            writer = lastgood.torch.SummaryWriter(run)
            writer.add_scalars("acc", {"a": 1, "b": 2}, 3)
            writer.add_hparams({"lr": 2, "depth": 3}, {"best": 4})
            with pytest.warns(lastgood.RunWarning, match="add_graph"):
                writer.add_graph(torch.nn.ReLU(), verbose=True)
            writer.add_graph(torch.nn.ReLU())
            assert (run.scalar_names(), run.scalars("best")[0].tolist()) == (["acc/a", "acc/b", "best"], [3])
            assert run.config == {"lr": 1, "depth": 3}


def test_it_is_lightnings_experiment(tmp_path):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            self.logger.experiment.add_image("input", PICTURE, self.global_step)
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    trainer = lightning.Trainer(max_steps=2, logger=False, enable_progress_bar=False, default_root_dir=tmp_path)
    lastgood.lightning.attach(trainer, tmp_path / "run")
    trainer.fit(Model(), lastgood.torch.Loader(torch.ones(4, 1)))
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        assert [step for step, _ in run.media("input")] == [0, 1]

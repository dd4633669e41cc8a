"""The files that training scripts really write, and parts and means of checkpoints."""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from jobs import history
from test_ranks import assert_equal

import lastgood

LOGS = Path(__file__).parents[3] / "shared" / "samples" / "logs"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "lastgood", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


@pytest.mark.skipif(not LOGS.is_dir(), reason="the samples are not in ../shared")
def test_the_logs_of_keras_wandb_and_transformers_import():
    for name in ("training.log", "chart_export.csv", "trainer_state.json"):
        command("import", name.split(".")[1], LOGS / name)
    keras, chart, trainer = map(history, ["log", "csv", "json"])
    assert len(keras) == 3 and keras["loss"] == [(0, 0.98), (1, 0.77), (2, 0.62), (3, 0.55)]
    assert {name: len(points) for name, points in chart.items()} == {"small - train/loss": 3, "wide - train/loss": 2}
    assert trainer["loss"] == [(10, 2.9), (20, 2.4), (30, 2.2)] and trainer["eval_loss"] == [(20, 2.5)]
    assert math.isnan(dict(trainer["grad_norm"])[20])


@pytest.mark.parametrize(
    "text",
    [
        '{"step": 1, "loss": 2}\n{"step": 2, "loss": 1}',
        '\ufeff[\r\n{"step": 1, "loss": 2},\r\n{"step": 2, "loss": 1}]',
        '{"log_history": [{"step": 1, "loss": 2}, {"step": 2, "loss": 1}]}',
        "My run\n\nEpoch;loss\n1;2\n2;1,0\n",
    ],
)
def test_a_log_is_known_by_its_first_lines(text):
    Path("out.txt").write_text(text)
    with lastgood.open("run") as run:
        run.import_file("out.txt")
    assert history("run") == {"loss": [(1, 2), (2, 1)]}


def test_a_file_of_unknown_kind_is_told_what_can_be_imported():
    Path("notes.txt").write_text("Loading the data\nStarting to train\n")
    assert "These can be imported" in command("import", "run", "notes.txt", status=2)
    Path("config.json").write_text('{\n"width": 3\n}')
    assert "a list of objects with a step" in command("import", "run", "config.json", status=2)
    assert not Path("run").exists()


def test_an_unmarked_restart_drops_what_tensorboard_drops():
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("board") as writer:
        for step in [*range(1, 101), *range(51, 71)]:
            writer.add_scalar("loss", 1.0, step)
    command("import", "run", "board")
    assert [step for step, _ in history("run")["loss"]] == list(range(1, 71))


def test_the_command_reads_and_writes_torch_files_with_namespaces_and_numpy_values():
    state = {"model": {"w": torch.ones(2)}, "args": argparse.Namespace(out=Path("a")), "best": np.float64(0.5)}
    torch.save({**state, "counts": np.arange(3)}, "last.pt")
    command("import", "run", "last.pt", "--step", 7)
    with lastgood.open("run", readonly=True) as run:
        loaded = run.load(7)
    assert (loaded["args"], loaded["best"], loaded["counts"].tolist()) == (state["args"], 0.5, [0, 1, 2])
    command("export", "run", "new/w.pt", "--key", "model")
    assert_equal(torch.load("new/w.pt"), state["model"])
    torch.save({"layer": torch.nn.Linear(1, 1)}, "pickled.pt")
    assert "holds a pickled torch.nn" in command("import", "other", "pickled.pt", status=2)
    assert not Path("other").exists()


def test_shards_of_a_torch_file_are_read_from_their_folder():
    Path("model").mkdir()
    shards = {name: f"pytorch_model-0000{number}-of-00002.bin" for number, name in enumerate("ab", 1)}
    for name, file in shards.items():
        torch.save({name: torch.ones(2)}, f"model/{file}")
    (index := Path("model/pytorch_model.bin.index.json")).write_text(json.dumps({"weight_map": shards}))
    command("import", "run", "model", "--key", "model")
    with lastgood.open("run") as run:
        assert list(run.load(key="model")) == ["a", "b"]
        index.write_text(json.dumps({"weight_map": {"a": "../last.pt"}}))
        with pytest.raises(lastgood.UsageError, match="not a file beside it"):
            run.import_file(index, step=1)


def test_a_key_names_any_submodule_and_checkpoints_are_averaged():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).bfloat16()
    ema = torch.optim.swa_utils.AveragedModel(model)
    with lastgood.open("run") as run:
        for step in (1, 2, 6):
            torch.nn.init.constant_(ema.module[0].weight, step)
            run.commit(step, {"ema": ema})
        assert_equal(run.load(key="ema/module"), dict(ema.module.state_dict()))
        assert run.load(1, key="ema/module/0/weight").tolist() == [[1, 1], [1, 1]]
        run.export("mean.pt", key="ema/module/0", average=[1, 2])
        with pytest.raises(lastgood.NotFoundError):
            run.export("mean.pt", average=[1, 3])
    assert torch.load("mean.pt")["weight"].unique().tolist() == [1.5]
    for flags, value in [((), 6), (("--average", "1,2,6"), 3)]:
        command("export", "run", "a/b/ema.safetensors", "--key", "ema/module", *flags)
        model.load_state_dict(safetensors.torch.load_file("a/b/ema.safetensors"))
        assert model[0].weight.unique().tolist() == [value]
    assert [path.name for path in Path("a/b").iterdir()] == ["ema.safetensors"]

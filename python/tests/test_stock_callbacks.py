"""Lightning's own callbacks, signals and settings, under both of its import names."""

import importlib
import multiprocessing
import os
import signal
import warnings
from pathlib import Path

import pytest
import torch
from test_ranks import assert_equal, launch

import lastgood
from lastgood.lightning import attach
from lastgood.torch import Loader

pytestmark = pytest.mark.kills


def fit(
    path, *, package="lightning.pytorch", stock=None, signal_at=None, number=signal.SIGKILL, options=None, **settings
):
    """An epoch has 6 steps. It signals itself in the step after `signal_at`."""
    pl = importlib.import_module(package)

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            norm = [torch.nn.BatchNorm1d(8)] if stock == "swa with norms" else []
            self.net = torch.nn.Sequential(torch.nn.Linear(4, 8), *norm, torch.nn.Dropout(), torch.nn.Linear(8, 1))

        def training_step(self, batch):
            if self.trainer.fit_loop.total_batch_idx == signal_at:
                self.trainer.strategy.checkpoint_io.wait()
                os.kill(os.getpid(), number)
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]

    callbacks = {
        "ema": lambda: pl.callbacks.EMAWeightAveraging(decay=0.9),
        "swa": lambda: pl.callbacks.StochasticWeightAveraging(0.002, swa_epoch_start=2, annealing_epochs=3),
        "pruning": lambda: pl.callbacks.ModelPruning(
            "l1_unstructured", amount=0.2, use_lottery_ticket_hypothesis=False
        ),
    }
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, "accelerator": "cpu"}
    trainer = pl.Trainer(max_epochs=4, callbacks=[callbacks[stock.split()[0]]()] if stock else [], **quiet, **settings)
    attach(trainer, path, commit_every=2, **options or {})
    torch.manual_seed(0)
    trainer.fit(model := Model(), Loader(torch.randn(24 * trainer.world_size, 4), 4))
    return trainer, model.state_dict()


def strictly(path, arguments, variables):
    os.environ.update(variables)
    warnings.simplefilter("error", lastgood.RunWarning)
    fit(path, **arguments)


def exit_code(path, variables=(), **arguments):
    process = multiprocessing.get_context("forkserver").Process(target=strictly, args=(path, arguments, variables))
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize(
    "arguments",
    [{"package": "pytorch_lightning"}, *({"stock": it} for it in ("ema", "swa", "swa with norms", "pruning"))],
    ids=str,
)
def test_a_killed_fit_ends_the_same_and_so_does_a_finished_one(tmp_path, arguments):
    if arguments.get("stock") == "ema" and not hasattr(
        importlib.import_module("lightning.pytorch").callbacks, "EMAWeightAveraging"
    ):
        pytest.skip("this Lightning has no EMAWeightAveraging")
    calm = fit(tmp_path / "calm", **arguments)[1]
    for step in (9, 13, 21, *([27] if arguments.get("stock") == "swa with norms" else [])):
        assert exit_code(tmp_path / "run", signal_at=step, **arguments) == -signal.SIGKILL
    for _ in range(2):
        assert_equal(fit(tmp_path / "run", **arguments)[1], calm)


def terminated_together(path):
    fit(path, signal_at=8, number=signal.SIGTERM, strategy="ddp", devices=2)


def test_sigterm_to_all_ranks_commits_and_exits(tmp_path):
    assert all(it.startswith("SIGTERMException") for it in launch(2, terminated_together, tmp_path))
    with lastgood.open(tmp_path, readonly=True) as run:
        assert run.steps()[-1] == 9


@pytest.mark.parametrize("handle_signals", [False, True])
def test_slurms_signal_commits_and_requeues(tmp_path, handle_signals):
    (scontrol := tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    scontrol.chmod(0o755)
    slurm = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_JOB_ID": "77", "SLURM_NODELIST": "127.0.0.1"}
    variables = slurm | dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"], "0") | {"PATH": str(tmp_path)}
    arguments = {"signal_at": 8, "number": signal.SIGUSR1, "options": {"handle_signals": handle_signals}}
    assert exit_code(tmp_path / "run", variables, default_root_dir=tmp_path, **arguments) == 0
    assert (tmp_path / "asked").read_text() == "requeue 77\n"
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        assert 9 in run.steps() and run.steps()[-1] == (9 if handle_signals else 24)


def test_profilers_have_a_folder_to_write_in(tmp_path):
    from lightning.pytorch.profilers import SimpleProfiler

    trainer, _ = fit(tmp_path / "run", default_root_dir=tmp_path, profiler=SimpleProfiler(filename="times"))
    assert Path(trainer.log_dir) == tmp_path and (tmp_path / "fit-times.txt").stat().st_size


def test_a_resume_decodes_the_weights_on_the_host(tmp_path, monkeypatch):
    from lastgood._state.arrays.torch import TorchTensors

    fit(tmp_path)
    devices, empty = set(), TorchTensors.empty
    monkeypatch.setattr(TorchTensors, "empty", lambda own, stored, device: devices.add(device) or empty(own, stored))
    fit(tmp_path)
    assert devices == {"cpu"}

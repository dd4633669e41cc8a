"""Both trainers with `resumable_data=True`, on data with which their usual loaders do not resume exactly."""

import multiprocessing
import os
import random
import signal
import warnings

import lightning_trainer
import pytest
import torch
import transformers
import transformers_job
from jobs import history
from torch.utils.data import DataLoader, IterableDataset

import lastgood.lightning


class Rows(IterableDataset):
    """Without a length. Its 21 samples make 11 batches."""

    def __iter__(self):
        return (torch.arange(index, index + 8).roll(random.randrange(8)) for index in range(21))


def data(kind):
    return Rows() if kind == "stream" else lightning_trainer.Tokens(22, shift=True)


def masked(rows):
    tokens = torch.stack(rows)
    return {"input_ids": tokens, "labels": tokens.masked_fill(torch.rand(tokens.shape) < 0.2, -100)}


def hugging_face(path, kind, kill_at):
    kill = transformers_job.After(kill_at, lambda: os.kill(os.getpid(), signal.SIGKILL))
    workers = {"dataloader_num_workers": 2, "dataloader_persistent_workers": True, "dataloader_pin_memory": False}
    trainer = transformers_job.build(
        path.parent, path, callbacks=[kill], options={"resumable_data": True}, max_steps=20, **workers
    )
    trainer.train_dataset, trainer.eval_dataset, trainer.data_collator = data(kind), data("map"), masked
    trainer.args.eval_strategy, trainer.args.remove_unused_columns = "no", False
    trainer.train()


def lightning(path, kind, kill_at):
    trainer = lightning_trainer.make_trainer(lightning_trainer.Signal(kill_at and kill_at * 2 - kill_at // 6 + 1))
    lastgood.lightning.attach(trainer, path, commit_every=3, resumable_data=True)
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork"}
    lightning_trainer.fit(trainer, DataLoader(data(kind), 2, shuffle=kind == "map", **workers))


def strictly(job, *arguments):
    multiprocessing.set_start_method("fork", force=True)
    warnings.simplefilter("error", lastgood.RunWarning)
    job(*arguments)


def status(*arguments):
    process = multiprocessing.get_context("forkserver").Process(target=strictly, args=arguments)
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize("kind", ["map", "stream"])
@pytest.mark.parametrize("job", [hugging_face, lightning])
@pytest.mark.kills
def test_a_killed_trainer_ends_with_the_same_bits(tmp_path, job, kind):
    assert status(job, tmp_path / "calm", kind, None) == 0
    for step in (4, 6, 10, 13):
        assert status(job, tmp_path / "killed", kind, step) == -signal.SIGKILL
    assert status(job, tmp_path / "killed", kind, None) == 0
    with lastgood.open(tmp_path / "calm", readonly=True) as calm, lastgood.open(tmp_path / "killed") as killed:
        torch.testing.assert_close(killed.load()["model"], calm.load()["model"], rtol=0, atol=0)
        assert calm.steps()[-1] >= 18
        places = [[(it["epoch"], it["position"]) for it in killed.batches(step)] for step in (5, 6, 7, 14)]
        if (job, kind) == (hugging_face, "stream") and transformers.__version__ < "5":
            # It takes no step at the end of a stream.
            assert places[1] == [(1, 0), (1, 1)]
        else:
            assert places == [[(0, 8), (0, 9)], [(0, 10)], [(1, 0), (1, 1)], [(2, 2), (2, 3)]]
    for name in ("epoch", "loss" if job is hugging_face else "loss_step"):
        assert history(tmp_path / "killed")[name] == history(tmp_path / "calm")[name]

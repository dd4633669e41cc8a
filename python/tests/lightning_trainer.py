"""A tiny GPT-2 under Lightning. An epoch is 11 batches and 6 updates, with a validation after batches 4 and 8."""

import enum
import os
import random
import signal
from pathlib import Path

import lightning as L
import torch
from lightning.pytorch.callbacks import LearningRateMonitor
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

import lastgood.lightning
from lastgood.torch import Loader


class Size(enum.Enum):
    TINY = 8


class Tokens:
    def __init__(self, count, shift):
        self.rows = torch.randint(32, (count, 8), generator=torch.Generator().manual_seed(count))
        self.shift = shift

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index].roll(random.randrange(8) if self.shift else 0)


class Model(L.LightningModule):
    def __init__(self, size=Size.TINY, corpus=Path("corpus.txt")):
        super().__init__()
        self.save_hyperparameters()
        shape = {"vocab_size": 32, "n_positions": 8, "n_embd": size.value, "n_layer": 1, "n_head": 2}
        self.gpt = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))

    def on_train_start(self):
        torch.rand(1)

    def on_train_epoch_start(self):
        torch.rand(1)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[torch.randperm(len(batch))] if self.training else batch

    def training_step(self, batch):
        loss = self.gpt(batch, labels=batch).loss
        self.log("loss", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.gpt(batch, labels=batch).loss)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.05)
        schedulers = torch.optim.lr_scheduler
        # The threshold is never met, so that each of its steps shows in the rate.
        plateau = schedulers.ReduceLROnPlateau(optimizer, factor=0.8, patience=0, threshold=0.9)
        return [optimizer], [
            {"scheduler": schedulers.ExponentialLR(optimizer, 0.99), "interval": "step"},
            {"scheduler": plateau, "monitor": "loss_epoch"},
        ]


class ManualModel(Model):
    """Updates after every second batch, so an epoch's last gradient is carried into the next."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.manual_backward(super().training_step(batch))
        if batch_idx % 2:
            self.optimizers().step()
            self.optimizers().zero_grad()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class Signal(L.Callback):
    """Signals its own process in the given batch of the whole training, counted from 1."""

    def __init__(self, batch, number=signal.SIGKILL):
        self.batch, self.number = batch, number

    def on_train_batch_start(self, trainer, *_):
        if trainer.fit_loop.total_batch_idx + 1 == self.batch:
            trainer.strategy.checkpoint_io.wait()
            trainer.callbacks[0].run.flush()
            os.kill(os.getpid(), self.number)


def make_trainer(*callbacks, **settings):
    defaults = {"max_epochs": 3, "accumulate_grad_batches": 2, "val_check_interval": 4, "logger": False}
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    return L.Trainer(accelerator="cpu", callbacks=list(callbacks), log_every_n_steps=1, **quiet, **defaults | settings)


def fit(trainer, loader=None, kind=Model, **arguments):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = kind()
    loader = Loader(Tokens(22, shift=True), 2, seed=1) if loader is None else loader
    trainer.fit(model, loader, validation(), **arguments)
    return model


def validation():
    return DataLoader(Tokens(4, shift=False), 2)


def train(path, *callbacks, options=None, **settings):
    trainer = make_trainer(LearningRateMonitor("step"), *callbacks, **settings)
    attached = lastgood.lightning.attach(trainer, path, commit_every=5, **options or {})
    return fit(trainer), attached

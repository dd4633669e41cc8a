"""A tiny model under FSDP2, in each of the frameworks. A job returns the whole weights that it starts and ends with."""

import warnings
from unittest.mock import patch

import accelerate
import lightning as L
import lightning_trainer
import torch
import torch.distributed as dist
import transformers
from lightning.pytorch.strategies import ModelParallelStrategy
from rank_jobs import Noisy, die
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from transformers_job import ARGUMENTS, After

import lastgood
import lastgood._guard
import lastgood.lightning
import lastgood.transformers
from lastgood.torch import Loader


def whole(model, optimizer):
    """Return the weights and their second moments, which must be sharded."""
    weights = [it for group in optimizer.param_groups for it in group["params"]]
    moments = [optimizer.state[it]["exp_avg_sq"] for it in weights if it in optimizer.state]
    assert all(isinstance(it, DTensor) for it in (*weights, *moments))
    return [it.full_tensor().detach().clone() for it in (*weights, *moments)]


def allow_fsdp_on_the_cpu():
    """Accelerate turns FSDP on only for accelerators, though nothing else in it needs one."""
    stock = accelerate.state.AcceleratorState.__init__

    def initialise(self, *args, fsdp_plugin=None, **kwargs):
        stock(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
        if fsdp_plugin is not None:
            self.distributed_type, self.fsdp_plugin = accelerate.DistributedType.FSDP, fsdp_plugin
            accelerate.PartialState._shared_state["distributed_type"] = self.distributed_type

    patch.object(accelerate.state.AcceleratorState, "__init__", initialise).start()


def llama():
    torch.manual_seed(0)
    shape = {"hidden_size": 8, "intermediate_size": 10, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, attention_dropout=0.2, **shape))


def under_transformers(folder, kill_at=None):
    allow_fsdp_on_the_cpu()
    model, arguments = llama(), {**ARGUMENTS, "ddp_backend": "gloo", "fsdp": True, "fsdp_config": {"version": 2}}
    first = []

    class Start(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            first.extend(whole(trainer.model, trainer.optimizer))

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (26, 8))]
    trainer = lastgood.transformers.Trainer(
        model,
        transformers.TrainingArguments(str(folder / "out"), **arguments),
        train_dataset=rows[:22],
        eval_dataset=rows[22:],
        callbacks=[After(kill_at, lambda: die(1)), Start()],
        run=folder / "run",
        guard="loss",
    )
    trainer.train()
    return first, whole(trainer.model, trainer.optimizer)


def under_accelerate(folder, kill_at=None):
    allow_fsdp_on_the_cpu()
    accelerator = accelerate.Accelerator(
        cpu=True, fsdp_plugin=accelerate.FullyShardedDataParallelPlugin(fsdp_version=2)
    )
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Dropout(0.3), torch.nn.Linear(5, 1))
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.05))
    state = {"model": model, "optimizer": optimizer, "loader": Loader(Noisy(), 4)}
    with lastgood.open(folder / "run") as run:
        done, first = run.resume(state), whole(model, optimizer)
        for step in range(done + 1, 10):
            accelerator.backward(model(next(state["loader"])).square().mean())
            optimizer.step()
            optimizer.zero_grad()
            if step % 3 == 0:
                run.commit(step, state)
            if step == kill_at:
                die(1)
    return first, whole(model, optimizer)


class Sharded(lightning_trainer.Model):
    def configure_model(self):
        if not isinstance(self.gpt.lm_head.weight, DTensor):
            fully_shard(self.gpt, mesh=self.device_mesh["data_parallel"])


def under_lightning(folder, kill_at=None):
    size, first = dist.get_world_size(), []

    class Start(L.Callback):
        def on_train_start(self, trainer, model):
            first.extend(whole(model, trainer.optimizers[0]))

    callbacks = [lightning_trainer.Signal(2 * kill_at)] if kill_at and dist.get_rank() == 1 else []
    strategy = ModelParallelStrategy(data_parallel_size=size, tensor_parallel_size=1)
    trainer = lightning_trainer.make_trainer(*callbacks, Start(), strategy=strategy, devices=size)
    lastgood.lightning.attach(trainer, folder / "run", commit_every=2, guard="loss")
    model = lightning_trainer.fit(trainer, kind=Sharded)
    model.gpt.reshard()
    last = whole(model, trainer.optimizers[0])
    with torch.no_grad():
        model.gpt.lm_head.weight.zero_()
    trainer.validate(model, lightning_trainer.validation(), ckpt_path="last", verbose=False)
    model.gpt.reshard()
    assert torch.equal(model.gpt.lm_head.weight.full_tensor(), last[0])
    return first, last


def resized(job, folder):
    warnings.filterwarnings("ignore", ".*(was committed by|did not repeat|a step took)")
    return job(folder)


def rolled_back(job, folder):
    """The loss of the fifth step is not finite, once."""
    warnings.filterwarnings("ignore", ".*going back to step")
    take, seen = lastgood._guard.Guarding.take, []

    def spoil(guarding, step, value):
        take(guarding, step, float("nan") if step == 5 and not seen and not seen.append(step) else value)

    with patch.object(lastgood._guard.Guarding, "take", spoil):
        return job(folder)

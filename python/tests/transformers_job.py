"""A tiny GPT-2 under a Trainer. As a script, it trains in forked jobs that are killed after the given steps."""

import gc
import hashlib
import os
import signal
import sys
import warnings
from pathlib import Path

import torch
import transformers
from transformers import GPT2Config, GPT2LMHeadModel

import lastgood.transformers

# 22 samples make 11 batches, so an epoch has 6 steps and the last has one batch. A log spans a checkpoint.
ARGUMENTS = {
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "num_train_epochs": 3,
    "learning_rate": 0.01,
    "save_steps": 3,
    "logging_steps": 2,
    "eval_strategy": "epoch",
    "use_cpu": True,
    "disable_tqdm": True,
    "report_to": "none",
}


class After(transformers.TrainerCallback):
    """Acts when the step after `step` begins, so that all of `step` is done."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def build(folder, run=None, *, callbacks=(), frozen=False, scores=None, seq2seq=False, options=None, **changes):
    """Without `run`, it is the stock trainer. `scores` gives the metric "score" by step."""
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(config)
    model.transformer.h.requires_grad_(not frozen)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (26, 8))]
    module, prefix = lastgood.transformers if run else transformers, "Seq2Seq" if seq2seq else ""
    trainer = getattr(module, f"{prefix}Trainer")(
        model,
        getattr(transformers, f"{prefix}TrainingArguments")(str(folder / "out"), **{**ARGUMENTS, **changes}),
        train_dataset=rows[:22],
        eval_dataset=rows[22:],
        callbacks=list(callbacks),
        compute_metrics=scores and (lambda _: {"score": scores[trainer.state.global_step], "note": "text"}),
        **({"run": run, **(options or {})} if run else {}),
    )
    return trainer


def digest(model):
    return hashlib.sha256(b"".join(weight.numpy().tobytes() for weight in model.state_dict().values())).hexdigest()


def job(folder, step):
    kill = After(step, lambda: os.kill(os.getpid(), signal.SIGKILL))
    trainer = build(folder, folder / "run", callbacks=[kill])
    trainer.train()
    (folder / "digest").write_text(digest(trainer.model))


if __name__ == "__main__":
    warnings.simplefilter("error", lastgood.RunWarning)
    gc.freeze()
    for step in [*map(int, sys.argv[2:]), None]:
        if not (child := os.fork()):
            job(Path(sys.argv[1]), step)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (0 if step is None else -signal.SIGKILL)

"""Train a small GPT-2 on bytes of text with Lightning. Needs torch, lightning and transformers.

    python examples/lightning_gpt2.py runs/lightning

Kill it at any moment and run it again: it ends with the same hash as a run that was left alone.
"""

import argparse
import hashlib
from pydoc_data.topics import topics

import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import GPT2Config, GPT2LMHeadModel

import lastgood

LENGTH = 64


class Model(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        shape = {"vocab_size": 256, "n_positions": LENGTH, "n_embd": 64, "n_layer": 2, "n_head": 2}
        self.gpt = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss: torch.Tensor = self.gpt(batch[0], labels=batch[0]).loss
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.gpt(batch[0], labels=batch[0]).loss, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/lightning", help="the run's folder")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    samples = torch.tensor(list("\n".join(topics.values()).encode())).unfold(0, LENGTH, LENGTH)
    loader = lastgood.torch.Loader(TensorDataset(samples[64:]), 8, seed=0)
    validation = DataLoader(TensorDataset(samples[:64]), 32)

    torch.manual_seed(0)
    model = Model()
    trainer = L.Trainer(accelerator="cpu", max_steps=args.steps, val_check_interval=100, logger=False)
    lastgood.lightning.attach(trainer, args.run, commit_every=25, keep_last=2, keep_best=("val_loss", "min"))
    trainer.fit(model, loader, validation)

    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().numpy().tobytes())
    print("weights:", digest.hexdigest())


if __name__ == "__main__":
    main()

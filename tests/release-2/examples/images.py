"""Trains a small sweep of autoencoders on digits, and logs their images, histograms and tables.

python examples/images.py runs/digits && lastgood ui runs/digits
"""

import argparse
import itertools

import torch
from sklearn.datasets import load_digits
from torch import nn

import lastgood


def train(path: str, steps: int, rate: float, seed: int) -> None:
    torch.manual_seed(seed)
    digits = load_digits()
    images = torch.tensor(digits.data / 16, dtype=torch.float32)
    held_out, labels = images[:16], digits.target[:16]
    loader = lastgood.torch.Loader(images[16:], batch_size=32, seed=seed)
    encoder = nn.Linear(64, 24)
    model = nn.Sequential(encoder, nn.GELU(), nn.Linear(24, 64), nn.Sigmoid())
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)

    state = {"model": model, "optimizer": optimizer, "loader": loader}
    with lastgood.open(path, config={"lr": rate, "seed": seed}, keep_last=3) as run:
        for step in run.loop(state, steps, commit_every=250):
            batch = next(loader)
            loss = nn.functional.mse_loss(model(batch + 0.2 * torch.randn_like(batch)), batch)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            run.log(step, {"loss": loss})
            if step % 50 == 0:
                restored = model(held_out).detach()
                errors = (restored - held_out).square().mean(1)
                both = nn.functional.pad(torch.cat([held_out[:8], restored[:8]]).view(-1, 1, 8, 8), (0, 0, 2, 2))
                results = {
                    "loss": errors.mean(),
                    "digits": lastgood.Image(both, caption="Held-out digits, and below them what the model restores"),
                    "errors": lastgood.Table({"digit": labels, "error": errors}),
                }
                run.log(step, {"eval": results, "weights": lastgood.Histogram(encoder.weight)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", default="runs/digits", help="the folder for the runs")
    parser.add_argument("--steps", type=int, default=1500)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for rate, seed in itertools.product([3e-4, 3e-3, 3e-2], range(2)):
        train(f"{args.folder}/lr{rate:g}-seed{seed}", args.steps, rate, seed)


if __name__ == "__main__":
    main()

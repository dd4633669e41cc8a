"""A classifier of digits whose loss turns NaN, since one scan in its data is blank. docs/nan.md finds the cause.

python examples/nan.py runs/nan [--guard]
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

import lastgood


def standardise(images: torch.Tensor) -> torch.Tensor:
    centred = images - images.mean(1, keepdim=True)
    return centred / centred.std(1, keepdim=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/nan", help="the run's folder")
    parser.add_argument("--guard", action="store_true", help="go back, and skip the batch at fault")
    args = parser.parse_args()

    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.data, dtype=torch.float32), torch.tensor(digits.target)
    images[1234] = 0
    loader = lastgood.torch.Loader(torch.utils.data.TensorDataset(images, labels), batch_size=8)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.AdamW(model.parameters())

    state = {"model": model, "optimizer": optimizer, "loader": loader}
    with lastgood.open(args.run) as run:
        for step in run.loop(state, 220, commit_every=20, guard="loss" if args.guard else None):
            inputs, targets = next(loader)
            loss = nn.functional.cross_entropy(model(standardise(inputs)), targets)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            run.log(step, {"loss": loss})
        print(f"loss {run.scalars('loss')[1][-1]:.4f}")


if __name__ == "__main__":
    main()

"""Train a small network on scikit-learn's digits, with random augmentation.

    python examples/digits.py runs/digits

Kill it at any moment and run it again: it ends with the same hash as a run that was left alone.
"""

import argparse
import hashlib

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import TensorDataset

import lastgood


class Noisy(TensorDataset):
    """Images with fresh noise each time. The loader seeds the generators for each batch."""

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, label = (tensor[index] for tensor in self.tensors)
        return image + 0.1 * torch.randn_like(image), label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/digits", help="the run's folder")
    parser.add_argument("--steps", type=int, default=3000)
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)  # More threads only slow a model this small.
    digits = load_digits()
    images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
    loader = lastgood.torch.Loader(Noisy(images[:1500], labels[:1500]), batch_size=32, seed=0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))
    optimizer = torch.optim.AdamW(model.parameters())

    state = {"model": model, "optimizer": optimizer, "loader": loader}
    with lastgood.open(args.run) as run:
        done = run.resume(state)
        print(f"resumed from step {done}" if done else "new run", flush=True)
        for step in range(done + 1, args.steps + 1):
            inputs, targets = next(loader)
            loss = nn.functional.cross_entropy(model(inputs), targets)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            run.log(step, {"loss": loss})
            if step % 100 == 0 or step == args.steps:
                run.commit_async(step, state)
                print(f"step {step}: loss {loss.item():.4f}", flush=True)

    correct = model.eval()(images[1500:]).argmax(1) == labels[1500:]
    print(f"held-out accuracy: {correct.float().mean():.1%}")
    print("weights:", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest())


if __name__ == "__main__":
    main()

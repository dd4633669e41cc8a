"""Train a small transformer on text, and make one of its layers overflow. Needs torch.

    python examples/overflow.py runs/overflow --overflow-at 25
    lastgood replay runs/overflow
    python examples/overflow.py runs/overflow --from-good

The replay names blocks.1.linear2 at step 25, and step 20 as the last good checkpoint. The last
command goes back there, and trains on without the fault.
"""

import argparse
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.utils.data import TensorDataset

import lastgood

LENGTH, WIDTH = 32, 32


class Transformer(nn.Module):
    """Predicts the next byte."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(3))
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        x = self.tokens(text) + self.positions(torch.arange(LENGTH))
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        logits: torch.Tensor = self.head(x)
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/overflow", help="the run's folder")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--overflow-at", type=int, metavar="STEP", help="the step at which the layer overflows")
    parser.add_argument("--from-good", action="store_true", help="resume from the last good checkpoint")
    args = parser.parse_args()

    text = torch.tensor(list("\n".join(topics.values()).encode()[:100_000]))
    loader = lastgood.torch.Loader(TensorDataset(text.unfold(0, LENGTH + 1, LENGTH)), 8, seed=0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    torch.manual_seed(0)
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    state = {"model": model, "optimizer": optimizer, "loader": loader}
    with lastgood.open(args.run) as run, lastgood.torch.watch(run, model, optimizer):
        done = run.resume(state, "good" if args.from_good else None)
        print(f"resumed from step {done}" if done else "new run", flush=True)
        for step in range(done + 1, args.steps + 1):
            if step == args.overflow_at:
                # The fault: weights that are finite, but so large that the layer's sums are not.
                weight = model.get_parameter("blocks.1.linear2.weight").detach()
                weight.copy_(weight.sign() * 3e38)
            (batch,) = next(loader)
            loss = nn.functional.cross_entropy(model(batch[:, :-1]).transpose(1, 2), batch[:, 1:])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            run.log(step, {"loss": loss})
            stop = run.stop_requested
            if stop or step % 10 == 0:
                run.commit(step, state)
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
            if stop:
                break


if __name__ == "__main__":
    main()

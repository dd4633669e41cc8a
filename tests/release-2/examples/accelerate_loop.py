"""A loop under Accelerate, with gradient accumulation and the DataLoader that it had before.

    python examples/accelerate_loop.py runs/accelerate

Kill it at any moment and run it again: it ends with the same loss as a run that was left alone. It also runs under
`accelerate launch`.
"""

import sys

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

import lastgood


def main() -> None:
    torch.manual_seed(0)
    points = torch.randn(1000, 8)
    dataloader = DataLoader(TensorDataset(points, points.sum(1, keepdim=True)), batch_size=16, shuffle=True)
    model = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Dropout(0.1), torch.nn.Linear(64, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)

    accelerator = Accelerator(gradient_accumulation_steps=2)
    model, optimizer, dataloader, scheduler = accelerator.prepare(model, optimizer, dataloader, scheduler)
    loader = lastgood.torch.resumable(dataloader)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}
    if accelerator.scaler is not None:
        state["scaler"] = accelerator.scaler

    with lastgood.open(sys.argv[1] if sys.argv[1:] else "runs/accelerate", keep_last=2) as run:
        for step in range(run.resume(state) + 1, 1001):
            for _ in range(accelerator.gradient_accumulation_steps):
                with accelerator.accumulate(model):
                    inputs, targets = next(loader)
                    loss = torch.nn.functional.mse_loss(model(inputs), targets)
                    accelerator.backward(loss)
                    optimizer.step()
                    scheduler.step()
                    optimizer.zero_grad()
            run.log(step, {"loss": loss})
            if step % 100 == 0:
                run.commit_async(step, state)
        accelerator.print(f"loss {run.scalars('loss')[1][-1]!r}")


if __name__ == "__main__":
    main()

"""The job that test_resume.py kills. It has every usual kind of state, and an epoch of 12 batches, or 6 steps."""

import argparse
import hashlib
import random
import time

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import lastgood

STEPS = 20
ACCUMULATE = 2


class Augmented(torch.utils.data.Dataset):
    """Draws on all three global generators."""

    def __init__(self):
        self.points = torch.randn(96, 8)

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        point = self.points[index]
        noisy = point * random.uniform(0.9, 1.1) + np.random.normal(0, 0.1) + 0.1 * torch.randn(8)
        return noisy, point[:3].argmax()


def wait_for_signal(run, pending, mirrored):
    if pending:
        pending.wait()  # So that the test knows which step the next start resumes from.
    run.flush(mirror=mirrored)
    print("waiting", flush=True)
    deadline = time.monotonic() + 120
    while not run.stop_requested and time.monotonic() < deadline:
        time.sleep(0.01)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("run")
    parser.add_argument("--wait-at", type=int, help="wait for a signal in the middle of this batch, counted from 1")
    parser.add_argument("--forget-loader", action="store_true")
    parser.add_argument("--mirror")
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)
    loader = lastgood.torch.Loader(Augmented(), 8, seed=1, num_workers=2)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 3))
    average = AveragedModel(model, use_buffers=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 9, 15], gamma=0.5)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**8, growth_interval=3)
    state = dict(model=model, average=average, optimizer=optimizer, scheduler=scheduler, scaler=scaler, batches=0)
    if not args.forget_loader:
        state["loader"] = loader

    with lastgood.open(args.run, mirror=args.mirror, handle_signals=True) as run:
        done, pending = run.resume(state), None
        print("resumed", done, flush=True)
        for step in range(done + 1, STEPS + 1):
            total = 0.0
            for _ in range(ACCUMULATE):
                inputs, targets = next(loader)
                state["batches"] += 1
                inputs = inputs * random.uniform(0.9, 1.1) + np.random.normal(0, 0.01)
                loss = nn.functional.cross_entropy(model(inputs), targets) / ACCUMULATE
                scaler.scale(loss).backward()
                total += loss.item()
                if state["batches"] == args.wait_at:
                    wait_for_signal(run, pending, bool(args.mirror))
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            scheduler.step()
            average.update_parameters(model)
            run.log(step, {"loss": total, "rate": scheduler.get_last_lr()[0], "scale": scaler.get_scale()})
            stop = run.stop_requested
            if stop or step % 2 == 0:
                pending = run.commit_async(step, state)
            if stop:
                return

    tensors = [*model.state_dict().values(), *average.state_dict().values()]
    tensors += [tensor for moments in optimizer.state.values() for _, tensor in sorted(moments.items())]
    print("weights:", hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest())


if __name__ == "__main__":
    main()

"""A plain loop that knows nothing of `watch` or `loop`. Sample 77 makes it break, in the way that is named."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import lastgood

path, fault = sys.argv[1:3]
torch.manual_seed(0)
torch.set_num_threads(1)
points = torch.rand(128, 4) + 0.5
points[77] = {"sqrt": -1.0, "autocast": 1e6, "gradient": 0.0, "data": torch.nan}.get(fault, 1.0)


class Attention(torch.nn.Module):
    def forward(self, x):
        mask = torch.ones(4, 4, dtype=torch.bool).triu(1)
        return (x[:, :, None] * 0).masked_fill(mask, -torch.inf).softmax(-1).mean(1) + x


model = torch.nn.Sequential(
    Attention(), torch.nn.Linear(4, 8, bias=False), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1)
)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**100, enabled=fault == "scaler")
scale = torch.nn.Parameter(torch.ones(()))
model.register_parameter("scale", scale)
optimizer = torch.optim.Adam(model.parameters())
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
if fault == "compiled":
    model = torch.compile(model, backend="eager")
loader = lastgood.torch.Loader(points, 4, shuffle=False)

state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader}
try:
    with lastgood.open(path, mirror=os.environ.get("MIRROR")) as run:
        for step in range(run.resume(state) + 1, 26):
            batch = next(loader)
            with torch.autocast("cpu", torch.float16, enabled=fault in ("autocast", "scaler")):
                loss = model(batch).float().square().mean()
            loss = loss + (batch.sum(1) * scale).sqrt().mean()  # the root
            if fault == "flaky" and step >= 20 and "LASTGOOD_RERUN" not in os.environ:
                loss = loss * torch.nan
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            run.log(step, {"loss": loss})
            scheduler.step()
            if step % 6 == 0:
                run.commit_async(step, state)
finally:
    Path(f"{path}.published").touch()

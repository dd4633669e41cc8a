"""A small job with dropout, fused AdamW, mixed precision and a `GradScaler`, on any device."""

import argparse
import os
import signal
import warnings

import torch
import torch.distributed as dist
from torch import nn

import lastgood

parser = argparse.ArgumentParser()
parser.add_argument("run")
parser.add_argument("--device", type=torch.device)
parser.add_argument("--kill-at", type=int)
parser.add_argument("--nan-at", type=int)
parser.add_argument("--group", help="the file through which a process group of one rank meets")
args = parser.parse_args()
warnings.simplefilter("error", lastgood.RunWarning)
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
kind = args.device.type
if kind == "cuda":
    torch.cuda.set_device(args.device)

torch.manual_seed(0)
points = torch.randn(200, 16)
loader = lastgood.torch.Loader(torch.utils.data.TensorDataset(points, points.sum(1, keepdim=True)), batch_size=8)
model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(0.2), nn.Linear(64, 1)).to(args.device)
if args.group:
    dist.init_process_group("nccl" if kind == "cuda" else "gloo", f"file://{args.group}", rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
scaler = torch.amp.GradScaler(kind, init_scale=256, growth_interval=5)
noise = torch.Generator(args.device).manual_seed(1)

state = {"model": model, "optimizer": optimizer, "scaler": scaler, "loader": loader, "noise": noise}
with lastgood.open(args.run) as run:
    lastgood.torch.watch(run, model, optimizer, every=10)
    for step in run.loop(state, 30, commit_every=4):
        inputs, targets = (it.to(args.device) for it in next(loader))
        inputs = inputs + 0.1 * torch.randn(inputs.shape, generator=noise, device=args.device)
        with torch.autocast(kind, torch.float16):
            loss = nn.functional.mse_loss(model(inputs).float(), targets)
        loss = loss * torch.sqrt(loss.new_tensor(-1.0 if step == args.nan_at else 1.0))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        run.log(step, {"loss": loss})
        if step == args.kill_at:
            run.steps()
            os.kill(os.getpid(), signal.SIGKILL)
if args.group:
    dist.destroy_process_group()

"""Train on several processes, with replicas (DDP) or with shards (FSDP2).

    torchrun --standalone --nproc-per-node 2 examples/ranks.py runs/ranks

Kill it at any moment and run it again. With --shard, try another number of processes too.
On several hosts, give it a URL in place of the folder.
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import TensorDataset

import lastgood


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/ranks", help="the run's folder or URL")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--shard", action="store_true", help="shard the model instead of replicating it")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    points = torch.randn(4096, 16)
    loader = lastgood.torch.Loader(TensorDataset(points, points.sin().sum(1, keepdim=True)), batch_size=32)
    model: nn.Module = nn.Sequential(nn.Linear(16, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 1))
    if args.shard:
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(1 + dist.get_rank())

    state = {"model": model, "optimizer": optimizer, "loader": loader}
    with lastgood.open(args.run, keep_last=3) as run:
        for step in range(run.resume(state) + 1, args.steps + 1):
            inputs, targets = next(loader)
            loss = nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            run.log(step, {"loss": loss})
            if step % 100 == 0 or step == args.steps:
                run.commit_async(step, state)
                if run.rank == 0:
                    print(f"step {step}: loss {loss.item():.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

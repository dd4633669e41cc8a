"""What each rank trains in the tests of several hosts: one model under DDP, and one under FSDP2.

A file `stop-in-PLACE-STEP` in the control folder makes every rank wait there, so that the test can kill a host.
"""

import datetime
import hashlib
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import lastgood
from lastgood.torch import Loader

STEPS, TIMEOUT = 24, 30


def models():
    torch.manual_seed(0)
    first = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 1100), nn.Dropout(), nn.Linear(1100, 1100)))
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    return first, fully_shard(nn.Sequential(nn.Linear(1100, 64), nn.GELU(), nn.Linear(64, 1)), mesh=mesh)


def halt(control, place, step):
    if (order := control / f"stop-in-{place}-{step}").exists():
        (control / f"stopped-in-{place}-{step}-{dist.get_rank()}").touch()
        while order.exists():
            time.sleep(0.05)
        return True
    return False


def train(control, path, url):
    first, second = models()
    optimizers = [torch.optim.AdamW(it.parameters()) for it in (first, second)]
    state = {"first": first, "second": second, "optimizers": optimizers, "loader": Loader(torch.randn(100, 8), 4)}
    torch.manual_seed(1 + dist.get_rank())
    with lastgood.open(path, mirror=url, keep_last=1, timeout=TIMEOUT) as run:
        channel, step = run._ranks.channels[0], 0
        scatter, answers = channel.scatter, []

        def halting(*arguments):
            """A commit's second answer tells a rank what to write."""
            answers.append(scatter(*arguments))
            if len(answers) == 2:
                halt(control, "commit", step)
            return answers[-1]

        done = run.resume(state)
        channel.scatter = halting
        with (control / "resumes").open("a") as resumes:
            resumes.write(f"{done}\n" * (run.rank == 0))
        for step in range(done + 1, STEPS + 1):
            loss = second(first(next(state["loader"]))).square().mean()
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            run.log(step, {"loss": loss})
            halt(control, "training", step)
            if step % 3 == 0:
                is_cut_off = halt(control, "reach", step)
                answers.clear()
                run.commit(step, state)
                if is_cut_off:
                    report_failure(control, run)
                    halt(control, "outage", step)
                elif step % 6 == 0:
                    run.flush(mirror=url is not None)
        weights = [*first.parameters(), *(weight.full_tensor() for weight in second.parameters())]
    digest = hashlib.sha256(b"".join(weight.detach().numpy().tobytes() for weight in weights)).hexdigest()
    (control / f"digest-{dist.get_rank()}").write_text(digest)


def report_failure(control, run):
    started = time.monotonic()
    try:
        run.flush(mirror=True)
    except lastgood.UnavailableError as error:
        (control / f"failure-{run.rank}").write_text(f"{time.monotonic() - started}\n{run.mirrored_step}\n{error}")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=TIMEOUT))
    train(Path(sys.argv[1]), sys.argv[2], sys.argv[3] if sys.argv[3:] else None)
    dist.destroy_process_group()

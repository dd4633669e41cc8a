"""Commits and resumes on 2 and 4 ranks, replicated and sharded, beside `torch.distributed.checkpoint`."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from measure import interleave, remove, report, seconds
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import lastgood


def run(folder: Path, rounds: int) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1", "--rdzv-backend=c10d"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    for size in 2, 4:
        command = [*torchrun, "--rdzv-endpoint=127.0.0.1:0", f"--nproc-per-node={size}", __file__]
        subprocess.run([*command, str(folder), str(rounds)], check=True, env=variables)


class Job:
    """distilgpt2 with AdamW, after a real step."""

    def __init__(self, sharded: bool) -> None:
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        self.model: Any = fully_shard(model, mesh=mesh) if sharded else torch.nn.parallel.DistributedDataParallel(model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=5e-5)
        self.state = {"model": self.model, "optimizer": self.optimizer}
        tokens = torch.randint(50_000, (1, 64), generator=torch.Generator().manual_seed(dist.get_rank()))
        self.model(tokens, labels=tokens).loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def parts(self) -> dict[str, Any]:
        return dict(zip(("model", "optimizer"), get_state_dict(self.model, self.optimizer), strict=True))

    def tensors(self) -> list[torch.Tensor]:
        moments = (state[key] for state in self.optimizer.state.values() for key in ("exp_avg", "exp_avg_sq"))
        return [getattr(it, "_local_tensor", it).detach() for it in (*self.model.parameters(), *moments)]

    def digest(self) -> list[int]:
        return [int(tensor.reshape(-1).view(torch.int32).sum()) for tensor in self.tensors()]

    def change(self) -> None:
        """No chunk stays as it was, and no two become the same."""
        for number, tensor in enumerate(self.tensors()):
            tensor.view(-1)[::1024] += torch.linspace(1e-6 * number, 1e-3, len(tensor.view(-1)[::1024]))


def slowest(work: Callable[[], object]) -> float:
    dist.barrier()
    took = torch.tensor(seconds(work))
    dist.all_reduce(took, dist.ReduceOp.MAX)
    return float(took)


def compare(folder: Path, rounds: int, job: Job, label: str) -> None:
    ours, theirs, group = folder / "ours", folder / "dcp", dist.new_group()

    def clear(path: Path) -> None:
        dist.barrier()
        if dist.get_rank() == 0:
            remove(path)
        dist.barrier()

    def show(work: str, trials: dict[str, Callable[[], float]], target: float) -> None:
        """The first round warms both up."""
        interleave(trials, 1)
        times = interleave(trials, rounds)
        if dist.get_rank() == 0:
            report(f"{work}, {label}", times.pop("ours"), times, target)

    def commit() -> float:
        clear(ours)
        with lastgood.open(ours) as run:
            return slowest(lambda: run.commit(1, job.state))

    def save() -> float:
        clear(theirs)
        return slowest(lambda: dcp.save(job.parts(), checkpoint_id=theirs))  # type: ignore[attr-defined]

    def restored(restore: Callable[[], object]) -> float:
        for tensor in job.tensors():
            tensor.zero_()
        took = slowest(restore)
        assert job.digest() == expected
        return took

    def resume() -> float:
        with lastgood.open(ours) as run:
            return restored(lambda: run.resume(job.state))

    def load() -> None:
        dcp.load(parts := job.parts(), checkpoint_id=theirs)  # type: ignore[attr-defined]
        set_state_dict(job.model, job.optimizer, model_state_dict=parts["model"], optim_state_dict=parts["optimizer"])

    job.change()
    expected = job.digest()
    show("commit", {"ours": commit, "dcp.save": save}, 0.8)
    show("resume", {"ours": resume, "dcp.load": lambda: restored(load)}, 0.8)

    def pause(start: Callable[[], Any], finish: str) -> float:
        job.change()
        pending: list[Any] = []
        took = slowest(lambda: pending.append(start()))
        getattr(pending[0], finish)()
        return took

    def async_save() -> Any:
        return dcp.async_save(job.parts(), checkpoint_id=theirs, process_group=group)  # type: ignore[attr-defined]

    with lastgood.open(ours, keep_last=1) as run:
        trials = {
            "ours": lambda: pause(lambda: run.commit_async(1, job.state), "wait"),
            "dcp.async_save": lambda: pause(async_save, "result"),
        }
        show("loop blocked", trials, 0.15)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    dist.init_process_group("gloo")
    for sharded in False, True:
        kind = "sharded" if sharded else "replicated"
        compare(Path(sys.argv[1]), int(sys.argv[2]), Job(sharded), f"{kind} on {dist.get_world_size()} ranks")
    dist.destroy_process_group()

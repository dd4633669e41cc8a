"""Jobs that a release has left half done. Run this file with a new release, to write its `jobs` fixture."""

import json
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from fixtures import copy_run, hide_the_machine
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import lastgood
from lastgood.torch import Loader

STEPS = 14


class Noisy:
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return index, random.randrange(1000)


def train(path, kill_at=None):
    """Only integers are drawn and added, so that every machine computes the same."""
    for seed in random.seed, np.random.seed, torch.manual_seed:
        seed(1 + dist.get_rank())
    state = {
        "weights": torch.arange(1200, dtype=torch.int32),
        "frozen": torch.arange(600),
        "loader": Loader(Noisy(), 3),
    }
    if dist.get_world_size() > 1:
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        state["shards"] = distribute_tensor(torch.arange(2501, dtype=torch.int32), mesh, [Shard(0)])
    with lastgood.open(path, config={"batch": 3}) as run:
        for step in range(run.resume(state) + 1, STEPS + 1):
            indices, noise = next(state["loader"])
            draw = random.randrange(1000) + int(np.random.randint(1000)) + int(torch.randint(1000, ()))
            state["weights"] += draw + int(noise.sum())
            if "shards" in state:
                state["shards"] += step
            run.log(step, {"batch": int(indices @ noise), "draw": draw, "sum": int(state["weights"].sum())})
            run.record(step, {"indices": indices}, values=True)
            if step == kill_at:
                # The second flush stores what the first has passed to rank 0.
                for _ in range(2):
                    run.flush()
                    dist.barrier()
                os.kill(os.getpid(), signal.SIGKILL)
            if step % 3 == 0:
                run.commit(step, state)


def contents(path):
    """All that the timeline holds, for each rank."""
    with lastgood.open(path, readonly=True) as run:
        ranks = [rank for rank in (0, 1) if run.scalar_names(rank=rank)]
        last = int(run.scalars("draw")[0][-1])
        return [
            {
                "scalars": {name: run.scalars(name, rank=rank)[1].tolist() for name in run.scalar_names(rank=rank)},
                "recorded": [run.recorded("indices", step, rank=rank).values.tolist() for step in range(1, last + 1)],
                "checkpoints": {str(step): sums(run.load(step, rank=rank)) for step in run.steps()},
            }
            for rank in ranks
        ]


def sums(state):
    tensors = {name: value.long() for name, value in state.items() if isinstance(value, torch.Tensor)}
    return {name: int(tensor @ torch.arange(len(tensor))) for name, tensor in tensors.items()}


def write(target, scratch):
    """`scratch` is stored as the fork's parent."""
    from test_ranks import launch

    assert not target.exists(), "a fixture is never rewritten"
    for name, size, kills in ("calm-1", 1, [None]), ("calm-2", 2, [None]), ("one", 1, [5, 11]), ("two", 2, [5, 8]):
        for kill_at in kills:
            launch(size, train, scratch / name, kill_at)
    with lastgood.open(scratch / "one", readonly=True) as run:
        run.fork(scratch / "fork", 6)
    expected = {}
    for name, calm in ("one", "calm-1"), ("fork", "calm-1"), ("two", "calm-2"):
        expected[name] = {"left": contents(scratch / name), "finished": contents(scratch / calm)}
        copy_run(scratch / name, target / name)
    (target / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    # Imported under its own name, which the ranks' processes must find.
    import upgrade_jobs

    hide_the_machine()
    upgrade_jobs.write(*map(Path, sys.argv[1:]))

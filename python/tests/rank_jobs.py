"""What each rank does in the tests of several ranks. Every job runs in real processes, on gloo over loopback."""

import os
import random
import signal
import subprocess
import sys
import time
import traceback
import warnings
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import lastgood
import lastgood._channel
import lastgood._ranks
from lastgood.torch import Loader

# `make test-versions` has an older torch, and runs no job that needs these.
if torch.__version__ >= "2.6":
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard

    from lastgood.torch import StorageReader, StorageWriter

SAMPLES = 45


def main(job, rank, size, rendezvous, answer, arguments):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ.update(LOCAL_WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    # Each host of a torchrun job counts only the restarts that its own workers caused.
    os.environ.update(TORCHELASTIC_RESTART_COUNT=str(rank))
    warnings.simplefilter("error", lastgood.RunWarning)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=size)
    try:
        result = job(*arguments)
    except BaseException as error:
        traceback.print_exc()
        result = f"{type(error).__name__}: {error}"
    torch.save(result, answer)
    os._exit(0)


def die(rank):
    if dist.get_rank() == rank:
        os.kill(os.getpid(), signal.SIGKILL)


class Noisy:
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return torch.full((6,), index / SAMPLES) + 0.1 * torch.randn(6)


def network(norm):
    torch.manual_seed(0)
    # Five rows do not divide by the ranks, and one row leaves most of them without a shard.
    return nn.Sequential(nn.Linear(6, 5), norm(5), nn.Dropout(0.3), nn.Linear(5, 1))


def update(model, optimizer, batch):
    loss = model(batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def replicated(path, kill_at=None, victim=None, mirror=None):
    """Each rank has its own dropout, batches and running statistics."""
    model = nn.parallel.DistributedDataParallel(network(nn.BatchNorm1d), broadcast_buffers=False)
    optimizer, loader = torch.optim.AdamW(model.parameters(), lr=0.05), Loader(Noisy(), 6)
    torch.manual_seed(1 + dist.get_rank())
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    with lastgood.open(path, mirror=mirror) as run:
        done = run.resume(state)
        for step in range(done + 1, 13):
            run.log(step, {"loss": update(model, optimizer, next(loader))})
            if step == kill_at:
                run.steps()  # Waits for the commit under way.
                if mirror:
                    run.flush(mirror=True)
                    assert run.mirrored_step == run.steps()[-1]
                    dist.barrier()
                die(victim)
            if step % 3 == 0:
                run.commit_async(step, state)
    return done, model.module.state_dict()


def dies_before_writing(path):
    """Rank 1 has told the others of its tensors, and dies when it is told which to write."""
    with lastgood.open(path) as run:
        run.commit(1, {"own": torch.rand(9000)})
        channel = run._ranks.channels[0]
        channel.scatter = _then(channel.scatter, lambda: die(1))
        run.commit(2, {"own": torch.full((9000,), dist.get_rank() + 1.0)})


def _then(function, action):
    return lambda *arguments: (function(*arguments), action())[0]


def shares(folder):
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(6, 1500), nn.Linear(1500, 1500)))
    optimizer, rank = torch.optim.AdamW(model.parameters()), dist.get_rank()
    update(model, optimizer, torch.randn(2, 6) + rank)
    state, weight = {"model": model, "optimizer": optimizer}, model.module[1].weight
    whole = 3 * sum(it.nbytes for it in model.parameters())

    with lastgood.open(folder / "shared") as run:
        run.commit_async(1, state).wait()
        # The copy is what stays charged.
        assert rank or 0.25 * whole < run.counters.usage("host").used_bytes < 0.4 * whole
        stored = run.load()
        assert torch.equal(stored["model"]["1.weight"], weight)
        assert torch.equal(stored["optimizer"]["state"][2]["exp_avg"], optimizer.state[weight]["exp_avg"])
        with torch.no_grad():
            model.module[0].bias += rank
        with (
            pytest.warns(lastgood.RunWarning, match="rank 1's replica of model/0.bias") if rank == 0 else nullcontext()
        ):
            run.commit(2, state)
        assert torch.equal(run.load()["model"]["0.bias"], model.module[0].bias)

    with lastgood.open(folder / "checked", check_replicas=True) as run:
        dist.broadcast(model.module[0].bias.detach(), 0)
        run.commit(1, state)
        weight.detach().view(torch.int32)[3, 7] ^= rank == 0
        with pytest.raises(lastgood.DamageError, match=r"rank 0: its replica of model/1\.weight differs"):
            run.commit_async(2, state)
        with pytest.warns(lastgood.RunWarning, match="nothing to check"):
            run.commit(3, {"model": model.module})
        assert run.steps() == [1, 3]


def talks():
    lastgood._channel._CHILDREN = 2
    (channel,) = lastgood._ranks.Ranks(60, "", "").channels
    rank = dist.get_rank()
    for lengths in (0, 0, 0, 0), (5, 0, 1, 90_000), (70_000, 3, 3, 3), (1, 70_000, 9, 2):
        messages = [random.Random(length + own).randbytes(length) for own, length in enumerate(lengths)]
        assert channel.gather([messages[rank]], 60) == ([] if rank else messages)
        assert channel.scatter([] if rank else messages, 60) == [messages[rank]]
        assert channel.broadcast([messages[rank]], 60) == messages[:1]


def steered(path):
    """Only rank 1 has a value that the watchpoint finds."""
    with lastgood.open(path) as run, warnings.catch_warnings():
        warnings.simplefilter("ignore", lastgood.RunWarning)
        commands = "pause\nwatch tensor_too_large:max_gt=5@x\n"
        debugger = None
        for step in range(1, 3000):
            run.record(step, {"x": torch.tensor([10.0 * run.rank])})
            if run.rank == 0 and debugger is None:
                debugger = subprocess.Popen(
                    [sys.executable, "-m", "lastgood", "debug", path], stdin=subprocess.PIPE, text=True
                )
                debugger.stdin.write(commands)
                debugger.stdin.close()
            time.sleep(0.02)
            if run._any(run.rank == 0 and bool(run.hits())):
                break
        run.commit(step, {})
        assert debugger is None or debugger.wait(60) == 0
        return list({(hit.name, hit.rank) for hit in run.hits()})


def hangs(path):
    with lastgood.open(path, timeout=2) as run:
        if dist.get_rank() == 1:
            time.sleep(3)
            die(1)
        run.commit(1, {})


def opens_alone(path):
    if dist.get_rank() == 0:
        lastgood.open(path / "alone", distributed=False).close()
        lastgood.open(path / "together", timeout=0.5)


def stops(path, data):
    """Only rank 1 meets the NaN."""
    with lastgood.open(path) as run, warnings.catch_warnings():
        warnings.simplefilter("ignore", lastgood.RunWarning)
        rows = run.import_dataset("train", data).rows
        run.watch("tensor_overflow", on_hit="stop")
        for step in range(1, 9):
            run.record(step, {"x": torch.tensor([float("nan") if (step, run.rank) == (3, 1) else 1.0])})
            run.commit(step, {})
            if run.stop_requested:
                return rows, step


def _sharded():
    model = fully_shard(network(nn.LayerNorm), mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    return model, torch.optim.AdamW(model.parameters(), lr=0.05), Loader(Noisy(), 2)


def _whole(model, optimizer):
    moments = [optimizer.state[weight]["exp_avg_sq"] for weight in model.parameters()]
    return [tensor.full_tensor().detach().clone() for tensor in [*model.parameters(), *moments]]


def _parts(model, optimizer, loader):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "loader": loader}


def save_sharded(folder):
    model, optimizer, loader = _sharded()
    seen = []
    for _ in range(2):
        update(model, optimizer, next(loader))
        seen += loader.last_batch.indices
    with lastgood.open(folder / "direct") as run:
        run.commit_async(2, {"model": model, "optimizer": optimizer, "loader": loader})
    with lastgood.open(folder / "dcp") as run:
        dcp.save(_parts(model, optimizer, loader), storage_writer=StorageWriter(run, 2))
    return _whole(model, optimizer), seen


def load_sharded(folder):
    """Returns what each way of loading gives, and the samples of the rest of the epoch."""
    warnings.filterwarnings("ignore", "step 2 was committed by 4 ranks")
    results = []
    for way in "direct", "dcp":
        model, optimizer, loader = _sharded()
        with lastgood.open(folder / way) as run:
            if way == "direct":
                assert run.resume({"model": model, "optimizer": optimizer, "loader": loader}) == 2
            else:
                parts, reader = _parts(model, optimizer, loader), StorageReader(run, resume=True)
                dcp.load(parts, storage_reader=reader)
                set_state_dict(model, optimizer, model_state_dict=parts["model"], optim_state_dict=parts["optimizer"])
                assert reader.step == 2
        whole, seen = _whole(model, optimizer), []
        for batch in loader:
            update(model, optimizer, batch)
            seen += loader.last_batch.indices
        results.append((whole, seen))
    return results


def _tied(seed):
    """The tied weight has one row, so rank 1 has no shard of it."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(6, 5), nn.Linear(5, 1), nn.Linear(1, 5), nn.Linear(5, 1))
    model[3].weight = model[1].weight
    return model


def _mesh():
    return dist.init_device_mesh("cpu", (dist.get_world_size(),))


def _weights(model):
    return {name: weight.full_tensor().clone() for name, weight in model.state_dict().items()}


def tied_shards(folder):
    model, other = (fully_shard(_tied(seed), mesh=_mesh()) for seed in (0, 1))
    with lastgood.open(folder / "tied") as run:
        whole = _weights(model)
        run.commit(1, {"model": model})
        run.commit(2, {"model": {name: weight + 1 for name, weight in whole.items() if name != "3.weight"}})
        run.commit(3, {"model": {**whole, "3.weight": whole["3.weight"] + 1}})
        for step in 1, 2:
            run.load(step, into={"model": other})
            assert all(torch.equal(weight, whole[name] + (step - 1)) for name, weight in _weights(other).items())
        with pytest.raises(lastgood.Error, match="tied to"):
            run.resume({"model": other})
        scattered = distribute_tensor(torch.arange(8.0), _mesh(), [_StridedShard(0, split_factor=2)])
        with pytest.raises(lastgood.UnsupportedValueError, match="redistribute"):
            run.commit(4, {"x": scattered})


def saves_in_the_background(folder):
    model, optimizer, loader = _sharded()
    update(model, optimizer, next(loader))
    with lastgood.open(folder / "background") as run:
        saved, parts = _whole(model, optimizer), _parts(model, optimizer, loader)
        future = dcp.async_save(parts, storage_writer=StorageWriter(run, 1), process_group=dist.new_group())
        drawn = torch.rand(3)
        update(model, optimizer, next(loader))
        future.result()
        dcp.load(parts := _parts(model, optimizer, loader), storage_reader=StorageReader(run, resume=True))
        assert torch.equal(torch.rand(3), drawn) and loader.position == 1
        set_state_dict(model, optimizer, model_state_dict=parts["model"], optim_state_dict=parts["optimizer"])
        assert all(map(torch.equal, _whole(model, optimizer), saved))


def watched(folder):
    for way, model in ("ddp", nn.parallel.DistributedDataParallel(network(nn.LayerNorm))), ("fsdp", _sharded()[0]):
        optimizer = torch.optim.AdamW(model.parameters())
        with lastgood.open(folder / way) as run:
            lastgood.torch.watch(run, model, optimizer, values=True)
            for _ in range(2):
                with torch.no_grad():
                    model(torch.ones(2, 6))
                update(model, optimizer, torch.randn(2, 6))
            run.commit(2, {})
            weight = next(model.parameters())
            held = {"0.weight": weight.detach(), "gradients/0.weight": weight.grad}
            for name, tensor in held.items():
                tensor = tensor.to_local() if way == "fsdp" else tensor
                assert {run.recorded(name, step, rank=run.rank).shape for step in (1, 2)} == {tensor.shape}
                if way == "fsdp" or name == "0.weight":
                    assert run.recorded(name, rank=run.rank).values.tolist() == tensor.tolist()
            assert run.recorded("0", rank=run.rank).step == 2


def stored_rows(folder):
    with lastgood.open(folder / "rows") as run:
        numbers = torch.arange(float(SAMPLES)).numpy()
        data = run.import_dataset("train", numbers[:, None], labels=numbers, page_bytes=64)
        with pytest.raises(lastgood.UsageError, match="one rank's part"):
            Loader(run.dataset("train", rank=run.rank, world_size=2), 4)
        state = {"loader": Loader(data, 4)}
        seen = next(state["loader"]).labels.tolist()
        run.commit(1, state)
        run.resume(state := {"loader": Loader(data, 4)})
        return seen + [label for batch in state["loader"] for label in batch.labels.tolist()]


def under_transformers(folder, kill_at=None):
    from transformers_job import After, build

    trainer = build(folder, folder / "run", callbacks=[After(kill_at, lambda: die(1))], ddp_backend="gloo")
    assert trainer.args.world_size == dist.get_world_size()
    trainer.train()
    return trainer.model.state_dict()


def under_lightning(folder, kill_at=None):
    import lightning_trainer

    callbacks = [lightning_trainer.Signal(kill_at)] if kill_at and dist.get_rank() == 1 else []
    means = {}

    class Means(lightning_trainer.L.Callback):
        def on_train_epoch_end(self, trainer, _):
            means[trainer.current_epoch] = trainer.callback_metrics["loss_epoch"]

    size = dist.get_world_size()
    model, _ = lightning_trainer.train(folder / "run", *callbacks, Means(), strategy="ddp", devices=size)
    # The third epoch's is the last, and the second is the one that the kill cuts in two.
    return model.state_dict(), means[1] if size > 2 else None


def mirrored(variables, path, url, kill_at=None):
    """As `replicated`, in a folder that the ranks share. The machine is lost when a step has been mirrored."""
    os.environ.update(variables)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* had another writer")
        return replicated(path, kill_at, dist.get_rank(), url)


def on_hosts(hosts, variables, folder, url, kill_at=None):
    """As `mirrored`. Each letter of `hosts` names a rank's folder."""
    return mirrored(variables, folder / hosts[dist.get_rank()], url, kill_at)


def loads(hosts, variables, folder, url):
    os.environ.update(variables)
    with lastgood.open(folder / hosts[dist.get_rank()], mirror=url) as run:
        return run.load()["weights"].nbytes

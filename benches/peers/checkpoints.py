"""Commits and resumes of distilgpt2 with AdamW, beside the usual ways to save and load it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers
from measure import direct_write, interleave, remove, report, seconds, size, sync, warm

import lastgood

Tensors = dict[str, torch.Tensor]


def trained() -> dict[str, Any]:
    """Return the state after a few real steps."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    for _ in range(3):
        tokens = torch.randint(50_000, (2, 64))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return {"model": model, "optimizer": optimizer}


def digest(tensors: Tensors) -> list[int]:
    """Sum each tensor's bits, to check a copy without holding another."""
    return [int(tensor.reshape(-1).view(torch.int16).sum()) for tensor in tensors.values()]


def live_tensors(state: dict[str, Any]) -> Tensors:
    """Return the state's distinct tensors by name, as the peers take them."""
    tensors = {name: parameter.detach() for name, parameter in state["model"].named_parameters()}
    for name, parameter in state["model"].named_parameters():
        tensors |= {f"{name}.{key}": value for key, value in state["optimizer"].state[parameter].items()}
    return tensors


def run(folder: Path, rounds: int) -> None:
    state = trained()
    fastest = commits(folder, rounds, state)
    resumes(folder, rounds, state)
    replacements(folder, rounds, state)
    frozen(folder, rounds, state, fastest)
    stalls(folder, rounds, state)
    sizes(folder, state)


def commits(folder: Path, rounds: int, state: dict[str, Any]) -> dict[str, float]:
    """Leave each writer's last output under its name, and return the peers' times."""
    tensors = live_tensors(state)

    def ours(name: str, compress: bool) -> float:
        remove(folder / name)
        with lastgood.open(folder / name, compress=compress) as run:
            return seconds(lambda: run.commit(1, state))

    def peer(name: str, save: Callable[[Path], object]) -> float:
        remove(folder / name)
        return seconds(lambda: save(folder / name)) + seconds(lambda: sync(folder / name))

    times = interleave(
        {
            "plain": lambda: ours("plain", False),
            "safetensors": lambda: peer("safetensors", lambda path: safetensors.torch.save_file(tensors, path)),
            "torch.save": lambda: peer("torch.save", lambda path: torch.save(tensors, path)),
            "compressed": lambda: ours("compressed", True),
            "disk": lambda: direct_write(folder / "disk", sum(tensor.nbytes for tensor in tensors.values())),
            "dcp": lambda: peer("dcp", lambda path: dcp.save(tensors, checkpoint_id=path, no_dist=True)),
        },
        rounds,
    )
    plain, compressed, disk = times.pop("plain"), times.pop("compressed"), times.pop("disk")
    report("durable commit", plain, times, 0.85)
    report("the same, against the disk alone", plain, {"direct write": disk}, None)
    report("commit with compress=True", compressed, {"torch.save": times["torch.save"]}, 1)
    remove(folder / "dcp")
    return times


def resumes(folder: Path, rounds: int, state: dict[str, Any]) -> None:
    expected = digest(live_tensors(state))

    def ours(path: Path) -> float:
        with lastgood.open(path) as run:
            return seconds(lambda: run.resume(state))

    def peer(load: Callable[[], Tensors]) -> float:
        live = live_tensors(state)
        return seconds(lambda: [live[name].copy_(tensor) for name, tensor in load().items()])

    readers: dict[str, Callable[[Path], float]] = {
        "plain": ours,
        "safetensors": lambda path: peer(lambda: safetensors.torch.load_file(path)),
        "torch.save": lambda path: peer(lambda: torch.load(path, mmap=True, weights_only=True)),
        "compressed": ours,
    }

    def trial(name: str, cold: bool) -> Callable[[], float]:
        def timed() -> float:
            for tensor in live_tensors(state).values():
                tensor.zero_()
            if cold:
                sync(folder / name, evict=True)
            else:
                warm(folder / name)
            took = readers[name](folder / name)
            assert digest(live_tensors(state)) == expected, f"{name} read other bytes"
            return took

        return timed

    for cache, count, target in [("cold", 1 + rounds // 3, 0.8), ("warm", 2 * rounds, 0.8)]:
        times = interleave({name: trial(name, cache == "cold") for name in readers}, count)
        plain, compressed = times.pop("plain"), times.pop("compressed")
        report(f"resume, {cache} cache", plain, times, target)
        report(f"resume of compress=True, {cache} cache", compressed, times, 1)


def replacements(folder: Path, rounds: int, state: dict[str, Any]) -> None:
    """Each commit takes the place of the one before. The peer's old file is deleted outside its time."""
    tensors = live_tensors(state)
    with lastgood.open(folder / "last", keep_last=1) as run:
        run.commit(0, state)

        def ours() -> float:
            for tensor in tensors.values():
                tensor.mul_(1.001)
            step = run.steps()[-1] + 1
            took = seconds(lambda: run.commit(step, state))
            os.sync()
            return took

        def peer(name: str, save: Callable[[Tensors, Path], object]) -> float:
            remove(folder / name)
            return seconds(lambda: save(tensors, folder / name)) + seconds(lambda: sync(folder / name))

        savers = {"safetensors": safetensors.torch.save_file, "torch.save": torch.save}
        times = interleave({"ours": ours} | {name: partial(peer, name, save) for name, save in savers.items()}, rounds)
        assert len(run.steps()) == 1
    remove(folder / "last")
    report("durable commit with keep_last=1", times.pop("ours"), times, 0.85)


def frozen(folder: Path, rounds: int, state: dict[str, Any], peers: dict[str, float]) -> None:
    tensors = live_tensors(state)
    total, trainable = sum(tensor.nbytes for tensor in tensors.values()), list[torch.Tensor]()
    for tensor in sorted(tensors.values(), key=lambda tensor: -tensor.nbytes):
        if sum(chosen.nbytes for chosen in [*trainable, tensor]) <= total / 100:
            trainable.append(tensor)
    path = folder / "plain"
    with lastgood.open(path) as run:
        run.resume(state)
        before = size(path)

        def trial() -> float:
            for tensor in trainable:
                tensor.add_(1e-3)
            step = run.steps()[-1] + 1
            return seconds(lambda: run.commit(step, state))

        took, expected = interleave({"ours": trial}, rounds)["ours"], digest(tensors)
        run.load(into=state)
    assert digest(live_tensors(state)) == expected
    report("commit with 99% frozen", took, peers, 0.2)
    report("its space", (size(path) - before) / rounds / 1e6, {"safetensors": total / 1e6}, 0.02, "MB")


def stalls(folder: Path, rounds: int, state: dict[str, Any]) -> None:
    """The state does not change, so after the first round the writes are short; the copy is the same."""
    tensors, expected = live_tensors(state), digest(live_tensors(state))

    def ours(run: lastgood.Run) -> float:
        step, pending = run.steps()[-1] + 1, []
        took = seconds(lambda: pending.append(run.commit_async(step, state)))
        pending[0].wait()
        return took

    def ours_first() -> float:
        with lastgood.open(folder / "plain") as run:
            return ours(run)

    def peer() -> float:
        remove(folder / "dcp")
        pending: list[Any] = []
        took = seconds(lambda: pending.append(dcp.async_save(tensors, checkpoint_id=folder / "dcp", no_dist=True)))
        pending[0].result()
        return took

    first = interleave({"ours": ours_first, "async_save": peer}, rounds)
    with lastgood.open(folder / "plain") as run:
        ours(run)
        times = interleave({"ours": partial(ours, run), "async_save": peer}, rounds)
        run.load(into=state)
    assert digest(live_tensors(state)) == expected
    report("loop blocked by commit_async", times.pop("ours"), times, 0.75)
    report("the same, first call after opening the run", first.pop("ours"), first, 0.5)


def sizes(folder: Path, state: dict[str, Any]) -> None:
    """Compare with our own uncompressed size, so that deduplication does not count as compression."""
    halves = {name: tensor.bfloat16() for name, tensor in live_tensors(state).items()}
    for kind, tensors, target in [("fp32", live_tensors(state), 0.85), ("bf16", halves, 0.70)]:
        megabytes = {}
        for compress in (False, True):
            remove(folder / "plain")
            with lastgood.open(folder / "plain", compress=compress) as run:
                run.commit(1, tensors)
                assert digest(run.load()) == digest(tensors)
            megabytes[compress] = size(folder / "plain") / 1e6
        report(f"size with compress=True, {kind}", megabytes[True], {"uncompressed": megabytes[False]}, target, "MB")

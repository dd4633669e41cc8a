"""The training time that one checkpoint costs, over whole steps. It runs on the GPU if there is one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
import transformers
from checkpoints import live_tensors
from measure import interleave, remove, report, seconds, sync

import lastgood

# Long enough for every writer to finish in the background.
_SECONDS = 5


def run(folder: Path, rounds: int) -> None:
    device, shape = ("cuda", (16, 512)) if torch.cuda.is_available() else ("cpu", (2, 64))
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    state: dict[str, Any] = {"model": model, "optimizer": optimizer}

    def train(steps: int) -> None:
        for _ in range(steps):
            tokens = torch.randint(50_000, shape, device=device)
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()

    train(2)
    steps = max(2, round(_SECONDS / seconds(lambda: train(1))))

    def trial(begin: Callable[[], Callable[[], object]]) -> Callable[[], float]:
        """`begin` starts a checkpoint, and returns the wait for its end."""

        def timed() -> float:
            remove(folder / "peer")
            return seconds(lambda: (wait := begin(), train(steps), wait()))

        return timed

    def save() -> Callable[[], object]:
        torch.save(live_tensors(state), folder / "peer")
        sync(folder / "peer")
        return lambda: None

    with lastgood.open(folder / "ours") as opened:
        trials = {
            "no checkpoint": trial(lambda: lambda: None),
            "ours": trial(lambda: opened.commit_async(len(opened.steps()), state).wait),
            "async_save": trial(
                lambda: dcp.async_save(live_tensors(state), checkpoint_id=folder / "peer", no_dist=True).result
            ),
            "torch.save": trial(save),
        }
        times = interleave(trials, 2 * rounds - 1)
    alone = times.pop("no checkpoint")
    lost = {name: took - alone for name, took in times.items()}
    report(f"training time lost to a checkpoint, on the {device}, in {alone:.1f} s", lost.pop("ours"), lost, 0.25)

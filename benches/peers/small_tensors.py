"""Commits and resumes of 30,000 tensors of 4 kB, where the cost is that of each tensor, not of the bytes."""

from pathlib import Path

import safetensors.torch
import torch
from measure import interleave, remove, report, seconds, sync

import lastgood


def run(folder: Path, rounds: int) -> None:
    torch.manual_seed(0)
    saved = {f"experts.{number // 10}.part{number % 10}.weight": torch.randn(32, 32) for number in range(30_000)}
    live = {name: torch.empty_like(tensor) for name, tensor in saved.items()}
    ours, theirs = folder / "ours", folder / "safetensors"

    def commit() -> float:
        remove(ours)
        with lastgood.open(ours) as opened:
            return seconds(lambda: opened.commit(1, {"weights": saved}))

    def save() -> float:
        remove(theirs)
        return seconds(lambda: safetensors.torch.save_file(saved, theirs)) + seconds(lambda: sync(theirs))

    def checked(took: float) -> float:
        assert all(torch.equal(live[name], tensor) for name, tensor in saved.items())
        torch._foreach_zero_(list(live.values()))
        return took

    def resume() -> float:
        with lastgood.open(ours) as opened:
            return checked(seconds(lambda: opened.resume({"weights": live})))

    def load() -> float:
        return checked(
            seconds(lambda: [live[name].copy_(it) for name, it in safetensors.torch.load_file(theirs).items()])
        )

    for work, trials in ("commit", (commit, save)), ("resume", (resume, load)):
        times = interleave(dict(zip(("ours", "safetensors"), trials, strict=True)), 2 * rounds + 1)
        report(f"30,000 tensors of 4 kB: {work}", times.pop("ours"), times, 0.8)

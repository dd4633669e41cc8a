"""Counts the spike rule's false alarms on healthy loss curves, and its catches of faults that are put into them."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from sklearn.datasets import load_digits
from torch import nn

from lastgood import _native

Setup = tuple[nn.Module, Callable[[], torch.Tensor]]


def digits(batch: int) -> Setup:
    data = load_digits()
    images, labels = torch.tensor(data.data / 16, dtype=torch.float32), torch.tensor(data.target)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10))

    def loss() -> torch.Tensor:
        rows = torch.randint(1500, (batch,))
        return nn.functional.cross_entropy(model(images[rows] + 0.1 * torch.randn(batch, 64)), labels[rows])

    return model, loss


def regression(batch: int) -> Setup:
    model = nn.Sequential(nn.Linear(8, 64), nn.Dropout(0.1), nn.Linear(64, 1))
    return model, lambda: nn.functional.mse_loss(model(points := torch.randn(batch, 8)), points.sum(1, keepdim=True))


def language(batch: int) -> Setup:
    rows = torch.tensor(list(Path(argparse.__file__).read_bytes())).unfold(0, 64, 64)
    shape: dict[str, Any] = {"vocab_size": 256, "n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 2}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
    return model, lambda: model(tokens := rows[torch.randint(len(rows), (batch,))], labels=tokens).loss


def curve(setup: Callable[[int], Setup], batch: int, steps: int) -> list[float]:
    torch.manual_seed(0)
    (model, loss), values = setup(batch), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.01, total_iters=100)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.autograd.backward(value := loss())
        optimizer.step()
        warm_up.step()
        values.append(value.item())
    return values


def alarms(values: list[float], window: int, spreads: float) -> list[bool]:
    rule = _native.Spikes(window, spreads)
    return [rule.take(value) is not None for value in values]


def caught(values: list[float], factor: float, window: int, spreads: float) -> float:
    """Return the share of single steps that are flagged when their value is made so many times the recent mean."""
    places = range(50, len(values), len(values) // 40)
    faulty = ([*values[max(at - window, 0) : at], factor * sum(values[at - 50 : at]) / 50] for at in places)
    return sum(alarms(it, window, spreads)[-1] for it in faulty) / len(places)


torch.set_num_threads(1)
CASES = [(digits, 32, 5000), (digits, 4, 5000), (digits, 1, 5000), (regression, 32, 5000), (regression, 2, 5000)]
CASES += [(language, 8, 1000), (language, 1, 1000)]
curves = {f"{setup.__name__}, batch {batch}": curve(setup, batch, steps) for setup, batch, steps in CASES}
for rule in dict.fromkeys([(_native.Spikes.WINDOW, _native.Spikes.SPREADS), (500, 10), (500, 3), (100, 3)]):
    print(
        f"\nwindow {rule[0]}, {rule[1]:g} spreads\n| Curve | Steps | False alarms | Caught at 3, 10, 100, 3000 times |"
    )
    for name, values in curves.items():
        shares = ", ".join(f"{caught(values, factor, *rule):.0%}" for factor in (3, 10, 100, 3000))
        print(f"| {name} | {len(values)} | {sum(alarms(values, *rule))} | {shares} |")

"""What watching every step of distilbert/distilgpt2 costs, as a share of an unwatched step.

It gives two figures: the time inside the hooks, and the difference between watched and unwatched
steps, which alternate so that both meet the same machine. It exits with 1 if the first is over 10%.
"""

import argparse
import statistics
import sys
import tempfile
import time

import torch
from transformers import AutoModelForCausalLM

import lastgood

TARGET = 0.10
HOOKS = ("_before_forward", "_after_forward", "_after_gradient", "_after_update")


class Stopwatch:
    def __init__(self):
        self.seconds = 0.0

    def timing(self, function):
        def timed(*args):
            start = time.perf_counter()
            function(*args)
            self.seconds += time.perf_counter() - start

        return timed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--pairs", type=int, default=5, help="how many steps of each kind to time")
    parser.add_argument("--watch", action="append", default=[], metavar="CONDITION", help="set a watchpoint too")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    hooks = Stopwatch()
    for name in HOOKS:
        setattr(lastgood.torch.Watcher, name, hooks.timing(getattr(lastgood.torch.Watcher, name)))

    def step():
        batch = torch.randint(model.config.vocab_size, (args.batch, args.length))
        hooks.seconds, start = 0.0, time.perf_counter()
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        return time.perf_counter() - start

    watched, unwatched, inside = [], [], []
    with tempfile.TemporaryDirectory() as folder, lastgood.open(folder) as run:
        for condition in args.watch:
            run.watch(condition)
        # The first step makes the optimizer's state, and records the initial weights.
        with lastgood.torch.watch(run, model, optimizer):
            step()
        for number in range(2, args.pairs + 2):
            run.log(number - 1, {"pair": number - 1})
            unwatched.append(step())
            # A new watcher also traces the graph, which overstates the cost a little.
            with lastgood.torch.watch(run, model, optimizer):
                watched.append(step())
            inside.append(hooks.seconds)
        assert run.recorded("lm_head").step == args.pairs + 1

    base, spent = statistics.median(unwatched), statistics.median(inside)
    extra = statistics.median(a - b for a, b in zip(watched, unwatched, strict=True))
    print(f"distilgpt2, batch {args.batch} x {args.length}, {torch.get_num_threads()} threads, median of {args.pairs}")
    print(f"unwatched step      {base:7.3f} s  (from {min(unwatched):.3f} to {max(unwatched):.3f})")
    print(f"inside the hooks    {spent:7.3f} s  {spent / base:6.1%}  (target: at most {TARGET:.0%})")
    print(f"watched - unwatched {extra:7.3f} s  {extra / base:6.1%}")
    return spent / base > TARGET


if __name__ == "__main__":
    sys.exit(main())

"""Makes what a data set or a sampler draws repeat, and keeps it from the trainer's own generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
# Set in the loader's own workers, which have nothing to protect.
in_worker = False


def seed_globals(seeds: tuple[int, ...]) -> None:
    random.seed(seeds[0])
    np.random.seed(divmod(seeds[1], 2**32))
    # `torch.manual_seed` would seed every device as well.
    torch.default_generator.manual_seed(seeds[2])


@contextmanager
def isolated() -> Iterator[None]:
    """Run on one thread, as a worker does, since a sum's rounding depends on their number. Put the generators back."""
    if in_worker:
        yield
        return
    python, numpy, cpu = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
    threads = torch.get_num_threads()
    try:
        if threads > 1:
            torch.set_num_threads(1)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
        if threads > 1:
            torch.set_num_threads(threads)


def is_generator(value: Any) -> bool:
    return isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)


def get_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(seed % 2**32)

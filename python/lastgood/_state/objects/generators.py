"""The adapter for random generators, and the global ones. A generator's state is stored as bytes, not as arrays."""

import random
from typing import Any

import numpy as np

from ..._frameworks import is_torch, loaded_torch
from ..adapters import Adapter
from ..nodes import Node, Path, tag_of

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class RandomGenerators(Adapter):
    in_place = True

    def matches(self, value: Any) -> bool:
        return kind_of(value) is not None

    def restore(self, live: Any, node: Node, plan: Any, path: Path) -> Any:
        kind = kind_of(live)
        if tag_of(node) != "generator" or node[1][0] != kind:
            return plan.mismatch(path, f"a {kind} here, but not in the checkpoint")
        state = plan.decoder.value(node[1][1])
        plan.defer(path, lambda: set_state(live, state))
        return live


def kind_of(value: Any) -> str | None:
    """Return a generator's kind, or None for any other value. A state fits any generator of the same kind."""
    if type(value) is random.Random:
        return "random.Random"
    if type(value) is np.random.Generator:
        return f"numpy.Generator {type(value.bit_generator).__name__}"
    if type(value) is np.random.RandomState:
        return f"numpy.RandomState {value.get_state(legacy=False)['bit_generator']}"
    return f"torch.Generator {value.device.type}" if is_torch(value, "Generator") else None


def is_known(kind: str) -> bool:
    return not kind.startswith("numpy") or kind.split()[1] in _BIT_GENERATORS


def create(kind: str) -> Any:
    family, _, variety = kind.partition(" ")
    if family == "random.Random":
        return random.Random()
    if family == "torch.Generator":
        import torch

        return torch.Generator(variety)
    bits = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[variety]()
    return {"numpy.Generator": np.random.Generator, "numpy.RandomState": np.random.RandomState}[family](bits)


def get_state(generator: Any) -> Any:
    if generator is random or isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return [version, np.array(words, "<u4").tobytes(), gauss]
    if isinstance(generator, np.random.Generator):
        return _pack(generator.bit_generator.state)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return _pack(generator.get_state(legacy=False))
    return bytes(generator.get_state().tolist())


def set_state(generator: Any, state: Any) -> None:
    if generator is random or isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(np.frombuffer(state[1], "<u4").tolist()), state[2]))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = _unpack(state)
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        generator.set_state(_unpack(state))
    else:
        generator.set_state(_byte_tensor(state))


def get_global() -> dict[str, Any]:
    states = {"python": get_state(random), "numpy": get_state(np.random)}
    if torch := loaded_torch():
        states["torch"] = get_state(torch.default_generator)
        if torch.cuda.is_initialized():
            states["cuda"] = [get_state(generator) for generator in torch.cuda.default_generators]
            states["cuda_device"] = torch.cuda.current_device()
    return states


def set_global(states: dict[str, Any]) -> None:
    set_state(random, states["python"])
    numpy: Any = np.random
    if (bits := states["numpy"]["bit_generator"]) != type(numpy.get_bit_generator()).__name__:
        numpy.set_bit_generator(create(f"numpy.Generator {bits}").bit_generator)
    set_state(numpy, states["numpy"])
    if (torch := loaded_torch()) and "torch" in states:
        set_state(torch.default_generator, states["torch"])
        if "cuda" in states and torch.cuda.is_available():
            # Until CUDA starts, a pending `manual_seed` would be applied after these states.
            torch.cuda.init()
            # The current device gets the generator of the one that was current, whatever their numbers.
            now = torch.cuda.current_device()
            then = states.get("cuda_device", now)
            for device, generator in enumerate(torch.cuda.default_generators):
                if (stored := {then: now, now: then}.get(device, device)) < len(states["cuda"]):
                    set_state(generator, states["cuda"][stored])


def _byte_tensor(data: bytes) -> Any:
    return loaded_torch().frombuffer(bytearray(data), dtype=loaded_torch().uint8)


def _pack(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _pack(value) for key, value in state.items()}
    return [state.itemsize, state.tobytes()] if isinstance(state, np.ndarray) else state


def _unpack(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _unpack(value) for key, value in state.items()}
    return np.frombuffer(state[1], f"<u{state[0]:d}") if isinstance(state, list) else state

"""Converts Python state to and from checkpoints without pickle: nothing that stored data names is imported or called.

`encode`, `decode` and `plan` walk a state, and hand each value to the first of the adapters below that matches it.
To support another array library or kind of object, add a file to `arrays/` or `objects/` and list its adapter here.
"""

from . import adapters
from .arrays import composite, dtensor, jax, numpy, torch
from .config import decode_config, encode_config
from .decode import checkpoint_of, load
from .encode import capture
from .objects import containers, dataloaders, enums, generators, modules, optimizers, pytrees, records, stateful, zero
from .replicas import Replicas
from .restore import advising, on_host, restore
from .single import dense, read_tensor

adapters.ARRAYS += [dtensor.DTensors(), numpy.NumpyArrays(), torch.TorchTensors(), jax.JaxArrays()]
adapters.OBJECTS += [
    enums.Enums(),
    zero.ZeroEngines(),
    modules.Modules(),
    optimizers.Optimizers(),
    dataloaders.DataLoaders(),
    stateful.StatefulObjects(),
    pytrees.Pytrees(),
    pytrees.GrainIterators(),
    generators.RandomGenerators(),
    records.Records(),
    records.Configs(),
    composite.CompositeTensors(),
    containers.Mappings(),
    containers.Sequences(),
    containers.PlainValues(),  # This one matches every value, so it comes last.
]

__all__ = [
    "Replicas",
    "advising",
    "capture",
    "checkpoint_of",
    "decode_config",
    "dense",
    "encode_config",
    "load",
    "on_host",
    "read_tensor",
    "restore",
]

"""Python state to and from checkpoints, without pickle: nothing that stored data names is imported or called."""

from .config import decode_config, encode_config
from .decode import checkpoint_of, load, read_tensor
from .encode import capture, dense
from .restore import advising, restore

__all__ = [
    "advising",
    "capture",
    "checkpoint_of",
    "decode_config",
    "dense",
    "encode_config",
    "load",
    "read_tensor",
    "restore",
]

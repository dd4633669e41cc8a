"""What a run records of the machine that trains it. `LASTGOOD_MACHINE=0` turns all of it off."""

import os

from .environment import environment
from .load import sample_in_background

__all__ = ["environment", "is_wanted", "sample_in_background"]


def is_wanted() -> bool:
    return os.environ.get("LASTGOOD_MACHINE") != "0"

"""The files of `lastgood.lightning` once more, for a trainer that was imported from `pytorch_lightning`."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "lightning")]

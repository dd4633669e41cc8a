"""Refuses a `DataLoader` that cannot save its place, and says what to use instead."""

from typing import Any, NoReturn

from ..._errors import UnsupportedValueError
from ..._frameworks import loaded_torch
from ..adapters import Adapter
from ..nodes import Node, Path, where


class DataLoaders(Adapter):
    in_place = True

    def matches(self, value: Any) -> bool:
        if (torch := loaded_torch()) is None or not isinstance(value, torch.utils.data.DataLoader):
            return False
        # One that Accelerate has prepared always has the method, which works only if the loader inside has it.
        return not hasattr(getattr(value, "base_dataloader", value), "state_dict")

    def encode(self, value: Any, encoder: Any, path: Path) -> NoReturn:
        raise UnsupportedValueError(
            f"cannot store {where(path)}: a DataLoader does not save its place. "
            "Train on lastgood.torch.resumable(dataloader), and put that in the state"
        )

    def restore(self, live: Any, node: Node, plan: Any, path: Path) -> NoReturn:
        self.encode(live, None, path)

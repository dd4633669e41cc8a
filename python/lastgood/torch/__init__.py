"""Helpers for PyTorch training loops."""

import typing as _typing

from .. import _frameworks, _public

_frameworks.require("torch", __name__, least="2.3")

from ._loader import Loader  # noqa: E402
from ._resumable import resumable  # noqa: E402
from ._rows import sparse_rows  # noqa: E402
from ._sources import BatchInfo  # noqa: E402
from ._summary_writer import SummaryWriter  # noqa: E402
from ._watch import Watcher, watch  # noqa: E402

__all__ = [
    "BatchInfo",
    "Loader",
    "StorageReader",
    "StorageWriter",
    "SummaryWriter",
    "Watcher",
    "resumable",
    "sparse_rows",
    "watch",
]
_public.publish(__name__, [BatchInfo, Loader, SummaryWriter, Watcher, resumable, sparse_rows, watch])

if _typing.TYPE_CHECKING:
    from ._checkpoint import StorageReader, StorageWriter
else:

    def __getattr__(name: str) -> type:
        # Importing torch.distributed.checkpoint takes about a second.
        if name not in ("StorageReader", "StorageWriter"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _frameworks.require("torch", f"{__name__}.{name}", least="2.4")
        from . import _checkpoint

        _public.publish(__name__, [_checkpoint.StorageReader, _checkpoint.StorageWriter])
        return getattr(_checkpoint, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

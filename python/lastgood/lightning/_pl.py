"""Lightning's classes, under the import name that this copy of the package serves.

Lightning comes as `lightning.pytorch` and as `pytorch_lightning`, whose classes are distinct. The package
`_pytorch_lightning` loads these same files a second time, for the latter.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from .. import _frameworks

_is_twin = "._pytorch_lightning." in __name__
_is_alone = not importlib.util.find_spec("lightning") and importlib.util.find_spec("pytorch_lightning")
NAME = "pytorch_lightning" if _is_twin or _is_alone else "lightning.pytorch"

# An exact resume needs points in Lightning's loops that no public hook reaches.
_HOOKS = {
    "loops.fit_loop:_FitLoop": ("run", "setup_data", "on_advance_start", "on_advance_end", "on_run_end"),
    "loops.training_epoch_loop:_TrainingEpochLoop": ("advance", "on_advance_end", "_num_ready_batches_reached"),
    "trainer.connectors.checkpoint_connector:_CheckpointConnector": (
        "_parse_ckpt_path",
        "resume_start",
        "dump_checkpoint",
    ),
    "trainer.connectors.signal_connector:_SignalConnector": ("_sigterm_notifier_fn", "_slurm_sigusr_handler_fn"),
}
_frameworks.check_hooks(
    NAME.partition(".")[0],
    ("2.4", "2.6"),
    [f"{NAME}.{owner}.{method}" for owner, methods in _HOOKS.items() for method in methods],
)

if TYPE_CHECKING:
    from lightning.pytorch import Callback as Callback
    from lightning.pytorch import LightningModule as LightningModule
    from lightning.pytorch import Trainer as Trainer
    from lightning.pytorch.callbacks import BatchSizeFinder as BatchSizeFinder
    from lightning.pytorch.callbacks import LearningRateFinder as LearningRateFinder
    from lightning.pytorch.callbacks import ModelCheckpoint as ModelCheckpoint
    from lightning.pytorch.callbacks import ModelPruning as ModelPruning
    from lightning.pytorch.callbacks import StochasticWeightAveraging as StochasticWeightAveraging
    from lightning.pytorch.loggers import Logger as Logger
    from lightning.pytorch.loops import fit_loop as fit_loop
    from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop as _EvaluationLoop
    from lightning.pytorch.loops.fetchers import _DataFetcher as _DataFetcher
    from lightning.pytorch.loops.fetchers import _PrefetchDataFetcher as _PrefetchDataFetcher
    from lightning.pytorch.loops.fit_loop import _FitLoop as _FitLoop
    from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop as _TrainingEpochLoop
    from lightning.pytorch.plugins import CheckpointIO as CheckpointIO
    from lightning.pytorch.strategies import ModelParallelStrategy as ModelParallelStrategy
    from lightning.pytorch.strategies import Strategy as Strategy
    from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector as _CheckpointConnector
    from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector as _SignalConnector
    from lightning.pytorch.trainer.states import TrainerFn as TrainerFn
    from lightning.pytorch.utilities import CombinedLoader as CombinedLoader
    from lightning.pytorch.utilities.exceptions import SIGTERMException as SIGTERMException
else:
    _MODULES = {
        "": ["Callback", "LightningModule", "Trainer"],
        ".callbacks": [
            "BatchSizeFinder",
            "LearningRateFinder",
            "ModelCheckpoint",
            "ModelPruning",
            "StochasticWeightAveraging",
        ],
        ".loggers": ["Logger"],
        ".loops": ["fit_loop"],
        ".loops.evaluation_loop": ["_EvaluationLoop"],
        ".loops.fetchers": ["_DataFetcher", "_PrefetchDataFetcher"],
        ".loops.fit_loop": ["_FitLoop"],
        ".loops.training_epoch_loop": ["_TrainingEpochLoop"],
        ".plugins": ["CheckpointIO"],
        ".strategies": ["ModelParallelStrategy", "Strategy"],
        ".trainer.connectors.checkpoint_connector": ["_CheckpointConnector"],
        ".trainer.connectors.signal_connector": ["_SignalConnector"],
        ".trainer.states": ["TrainerFn"],
        ".utilities": ["CombinedLoader"],
        ".utilities.exceptions": ["SIGTERMException"],
    }

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{NAME}{module}"), name)
        raise AttributeError(name)

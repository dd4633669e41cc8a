"""A Lightning `Trainer` that commits to a run, logs to it and resumes by itself."""

from .. import _frameworks, _public

# An exact resume needs points in Lightning's loops that no public hook reaches.
_frameworks.check_hooks(
    "lightning",
    tested="2.6",
    hooks=[
        f"lightning.pytorch.{owner}.{method}"
        for owner, methods in {
            "loops.fit_loop:_FitLoop": ("run", "on_advance_start", "on_advance_end", "on_run_end", "on_iteration_done"),
            "loops.training_epoch_loop:_TrainingEpochLoop": ("advance", "on_advance_end", "_num_ready_batches_reached"),
            "trainer.connectors.checkpoint_connector:_CheckpointConnector": (
                "_parse_ckpt_path",
                "resume_start",
                "dump_checkpoint",
            ),
        }.items()
        for method in methods
    ],
)

from ._attach import attach  # noqa: E402
from ._callback import RunCallback  # noqa: E402

__all__ = ["RunCallback", "attach"]
_public.publish(__name__, map(globals().get, __all__))

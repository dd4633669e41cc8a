"""Refuses the setups in which a checkpoint would miss part of the job."""

from typing import Any

import transformers

from .._errors import UsageError, warn
from .._frameworks import check_hooks

# Storage has no public hook, and the private ones change between minor releases.
_HOOKS = (
    "_evaluate",
    "_inner_training_loop",
    "_load_from_checkpoint",
    "_load_optimizer_and_scheduler",
    "_load_rng_state",
    "_maybe_log_save_evaluate",
    "_save_checkpoint",
)
_SHARDED = "{} keeps the model and optimizer in shards that lastgood's Trainer cannot commit; use DDP or FSDP2"


def check_version() -> None:
    check_hooks("transformers", ("4.57", "5.27"), [f"transformers:Trainer.{name}" for name in _HOOKS])


def check_arguments(args: Any) -> None:
    refusals = {
        "deepspeed": _SHARDED.format("DeepSpeed"),
        "save_only_model": "save_only_model leaves out what a resume needs; unset it, and call save_model at the end",
        "auto_find_batch_size": "auto_find_batch_size moves a resumed job's place in the data; set the batch size",
        "enable_jit_checkpoint": "enable_jit_checkpoint saves in the middle of a step; "
        "unset it, and pass run=lastgood.open(path, handle_signals=True)",
    }
    for name, refusal in refusals.items():
        if getattr(args, name, None):
            raise UsageError(refusal)


def check_model(model: Any) -> None:
    # FSDP2 can load the weights on one rank, and give the others theirs as it shards them.
    if transformers.integrations.is_fsdp_enabled():
        return
    if offloaded := next((name for name, weight in model.named_parameters() if weight.is_meta), None):
        raise UsageError(
            f"the model's {offloaded} is offloaded or on the meta device, so a checkpoint could not hold it; "
            "load the model without a device_map that offloads to the CPU or the disk"
        )


def check_trainer(trainer: Any) -> None:
    """Check what a launcher or the model can switch on without any argument."""
    for name, active in (
        ("DeepSpeed", trainer.is_deepspeed_enabled),
        ("FSDP1", trainer.is_fsdp_enabled and not trainer.accelerator.is_fsdp2),
        ("FSDP on XLA", trainer.is_fsdp_xla_enabled),
        ("A model sharded at load time", getattr(trainer, "is_distributed_loading_by_transformers", False)),
        ("Tensor parallelism", trainer.get_tp_size() > 1),
        ("SageMaker model parallelism", transformers.utils.is_sagemaker_mp_enabled()),
    ):
        if active:
            raise UsageError(_SHARDED.format(name))
    check_model(trainer.model)
    if getattr(trainer.model, "is_quantized", False):
        raise UsageError("lastgood's Trainer cannot restore a quantized model; use transformers.Trainer for it")
    if trainer.args.push_to_hub and trainer.args.hub_strategy != "end":
        warn(['there are no checkpoint folders to push during training; set hub_strategy="end" and call push_to_hub'])

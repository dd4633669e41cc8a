"""The adapter for a DeepSpeed engine under ZeRO. Each rank stores its own partitions, as DeepSpeed has them."""

import sys
from typing import Any

from ..._errors import UnsupportedValueError
from ..encode import Encoder, object_node
from ..nodes import Node, Path, contents, where
from ..plan import Plan
from .modules import Modules
from .stateful import match_weights, prepare

_COUNTERS = "global_steps", "global_samples", "micro_steps", "skipped_steps"
# These entries of the optimizer's state follow from the config, and hold objects of DeepSpeed's.
_DERIVED = "zero_stage", "param_slice_mappings"
_MASTER_WEIGHTS = "single_partition_of_fp32_groups", "fp32_flat_groups"


class ZeroEngines(Modules):
    def matches(self, value: Any) -> bool:
        engine = getattr(sys.modules.get("deepspeed.runtime.engine"), "DeepSpeedEngine", None)
        return engine is not None and isinstance(value, engine) and bool(value.zero_optimization())

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        if obstacle := _obstacle(value):
            raise UnsupportedValueError(f"cannot store {where(path)}: it is a DeepSpeed engine {obstacle}")
        return object_node(encoder.node(_state(value), path))

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        nodes, current = plan.decoder.children(contents(node)), _state(live)
        if not isinstance(nodes, dict) or "partitioning" not in nodes:
            return super().restore(live, node, plan, path)
        if (stored := plan.decoder.value(nodes["partitioning"])) != current["partitioning"]:
            return plan.mismatch(
                path, f"ZeRO has {current['partitioning']} here, and {stored} in the checkpoint; it cannot be resharded"
            )
        stored_weights: Any = plan.decoder.children(nodes["module"])
        weights = match_weights(plan, current["module"], stored_weights, (*path, "module"))
        rest = {key: prepare(plan, current[key], nodes[key], (*path, key)) for key in nodes if key != "module"}
        plan.defer(path, lambda: _load(live, {**rest, "module": weights}))
        return live


def _obstacle(engine: Any) -> str | None:
    if engine.zero_nvme_offload_optimizer():
        return "that offloads to NVMe"
    return "with experts or a pipeline" if engine.has_moe_layers or engine.pipeline_parallelism else None


def _state(engine: Any) -> dict[str, Any]:
    optimizer = {key: value for key, value in engine.optimizer.state_dict().items() if key not in _DERIVED}
    if scaler := optimizer.get("loss_scaler"):
        optimizer["loss_scaler"] = {key: it for key, it in vars(scaler).items() if isinstance(it, int | float)}
    sizes = [weights.numel() for key in _MASTER_WEIGHTS for weights in optimizer.get(key, ())]
    return {
        "partitioning": f"stage {int(engine.zero_optimization_stage())} on {engine.dp_world_size} ranks, sizes {sizes}",
        "module": _module_state(engine),
        "optimizer": optimizer,
        "scheduler": engine.lr_scheduler and engine.lr_scheduler.state_dict(),
        "counters": {name: getattr(engine, name) for name in _COUNTERS},
    }


def _module_state(engine: Any) -> dict[str, Any]:
    if not engine.zero_optimization_partition_weights():
        return dict(engine.module.state_dict())
    # In stage 3, the trained weights follow from the optimizer's copy of them.
    frozen = {name: it.ds_tensor for name, it in engine.module.named_parameters() if not it.requires_grad}
    return frozen | dict(engine.module.named_buffers())


def _load(engine: Any, state: dict[str, Any]) -> None:
    """It makes no collective call, since another rank may have met damage and not come this far."""
    optimizer = engine.optimizer
    if engine.zero_optimization_partition_weights():
        # This drops the gathered weights, and the next pass gathers them from the partitions.
        optimizer.checkpoint_event_prologue()
        optimizer.invalidate_secondary_tensor()
    else:
        engine.module.load_state_dict(state["module"])
    own = optimizer.state_dict()
    if scaler := own.get("loss_scaler"):
        vars(scaler).update(state["optimizer"].pop("loss_scaler"))
    optimizer.load_state_dict([own | state["optimizer"]] * engine.dp_world_size, load_from_fp32_weights=True)
    if engine.lr_scheduler and state["scheduler"]:
        engine.lr_scheduler.load_state_dict(state["scheduler"])
    vars(engine).update(state["counters"])

"""What lastgood knows of Hugging Face's models: the names in their files, and what else their folders hold."""

import copy
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._frameworks import loaded_torch
from .. import wrappers


def renames_weights(module: Any) -> bool:
    """Return whether transformers may have saved this model's weights under other names than its own."""
    models = sys.modules.get("transformers.modeling_utils")
    return hasattr(models, "revert_weight_conversion") and isinstance(module, getattr(models, "PreTrainedModel", ()))


def saved_names(module: Any) -> set[str]:
    weights = {name: weight.detach().to("meta") for name, weight in module.state_dict().items()}
    return set(sys.modules["transformers.modeling_utils"].revert_weight_conversion(module, weights))


def is_saved_form(module: Any, names: set[str]) -> bool:
    """Return whether these are the names that `save_pretrained` gives, and differ from the model's own."""
    return renames_weights(module) and not names <= module.state_dict().keys() and names <= saved_names(module)


def converted(module: Any, folder: Path | None, weights: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Let transformers rename and fuse saved weights, by loading them into a second model. None if any is missing."""
    with loaded_torch().random.fork_rng(devices=[]):
        twin, report = type(module).from_pretrained(
            folder,
            config=copy.deepcopy(module.config),
            state_dict=weights,
            dtype=module.dtype,
            output_loading_info=True,
        )
    return None if any(report.values()) else dict(twin.state_dict())


def load_if_renamed(module: Any, folder: Path) -> bool:
    """Load a folder's weights if they are stored under other names. The stock trainer would pass over those."""
    renamed = renames_weights(module) and saved_names(module) != module.state_dict().keys()
    if weights := renamed and any(folder.glob("*model*")) and converted(module, folder, None):
        module.load_state_dict(weights)
    return bool(weights)


def describe(value: Any) -> dict[str, Any] | None:
    """Return a model's config files. For a PEFT model, `names` pairs its adapter's saved names with its own."""
    module, models = wrappers.unwrap(value), sys.modules.get("transformers.modeling_utils")
    if isinstance(module, getattr(sys.modules.get("peft"), "PeftModel", ())):
        model: Any = module
        config, own = model.peft_config[model.active_adapter], wrappers.state_dict(model)
        by_address = {weight.data_ptr(): name for name, weight in own.items()}
        saved = sys.modules["peft"].get_peft_model_state_dict(
            model, own, model.active_adapter, save_embedding_layers=False
        )
        text = json.dumps({**config.to_dict(), "inference_mode": True}, indent=2, default=sorted)
        return {
            "files": {"adapter_config.json": text},
            "names": {name: by_address[it.data_ptr()] for name, it in saved.items()},
        }
    if not isinstance(module, getattr(models, "PreTrainedModel", ())):
        return None
    model = module
    config = copy.deepcopy(model.config)
    config.architectures, config.dtype = [type(model).__name__], model.dtype
    files = {"config.json": config.to_json_string()}
    if model.can_generate() and model.generation_config is not None:
        files["generation_config.json"] = model.generation_config.to_json_string()
    return {"files": files, "names": None}

//! Checkpoints to and from files of named tensors.

mod copier;
mod export;
mod import;
mod names;
mod numpy_read;
mod numpy_write;
mod safetensors;
mod shards;
mod stretch;

use std::path::Path;

pub use export::{ExportedTensors, TensorExport};
pub use import::{ImportedTensors, TensorImport};

use super::Format;
use super::files::fault;
use crate::Result;

/// The format for tensors that a file's name says. A folder counts if `save_pretrained` put a model in it.
pub(super) fn format_of(path: &Path) -> Option<Format> {
    if path.is_dir() {
        return shards::model_in(path).map(|_| Format::Safetensors);
    }
    let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
    match name.rsplit_once('.')?.1 {
        "safetensors" => Some(Format::Safetensors),
        "npy" => Some(Format::Npy),
        "npz" => Some(Format::Npz),
        _ => name.ends_with(".safetensors.index.json").then_some(Format::Safetensors),
    }
}

fn resolve(given: Option<Format>, path: &Path) -> Result<Format> {
    let detail = "its name does not end in .safetensors, .safetensors.index.json, .npy or .npz; give the format";
    given.or_else(|| format_of(path)).ok_or_else(|| fault(path, None, detail))
}

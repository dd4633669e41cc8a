//! Checkpoints to and from files of named tensors.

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
pub use numpy_read::is_sparse_matrix;

use super::source::fault;
use crate::Result;

/// A kind of file that holds tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TensorFormat {
    /// One safetensors file, or shards with an index.
    Safetensors,
    /// One NumPy array.
    Npy,
    /// NumPy arrays by name.
    Npz,
}

impl TensorFormat {
    /// The format that a file's name says, in any letter case. A folder counts if `save_pretrained` put a model in it.
    pub fn of(path: &Path) -> Option<Self> {
        if path.is_dir() {
            return shards::model_in(path).map(|_| Self::Safetensors);
        }
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        match name.rsplit_once('.')?.1 {
            "safetensors" => Some(Self::Safetensors),
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            _ => name.ends_with(".safetensors.index.json").then_some(Self::Safetensors),
        }
    }

    fn resolve(given: Option<Self>, path: &Path) -> Result<Self> {
        let detail = "its name does not end in .safetensors, .safetensors.index.json, .npy or .npz; give the format";
        given.or_else(|| Self::of(path)).ok_or_else(|| fault(path, None, detail))
    }
}

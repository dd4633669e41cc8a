//! Writes a checkpoint's tensors to files.

use std::path::{Path, PathBuf};

use super::copier::Copier;
use super::{names, numpy_write, resolve, shards};
use crate::exchange::progress::Progress;
use crate::exchange::{Content, Format};
use crate::{Checkpoint, Error, Result};

/// Settings for [`Checkpoint::export_tensors`].
#[derive(Clone, Debug, Default)]
pub struct TensorExport<'a> {
    format: Option<Format>,
    key: Option<String>,
    max_shard_size: Option<u64>,
    progress: Progress<'a>,
}

/// What [`Checkpoint::export_tensors`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportedTensors {
    /// The one file, or the shards and then their index.
    pub files: Vec<PathBuf>,
    /// How many tensors they hold. Tied ones count once for each name.
    pub tensors: usize,
    /// Their size.
    pub bytes: u64,
}

impl<'a> TensorExport<'a> {
    /// The defaults: the whole state, in one file whose name gives the format.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Writes this format, whatever the file's name.
        format(format: Format) => format = Some(format);
        /// Writes only this part of the state, under its own names: with `model`, `model/h.0.weight` is `h.0.weight`.
        key(key: impl Into<String>) => key = Some(key.into());
        /// Splits safetensors into shards with at most this many bytes of tensors. A larger tensor has a shard to itself.
        max_shard_size(bytes: u64) => max_shard_size = Some(bytes);
        /// Is told the bytes written so far, and their total.
        progress(progress: &'a (dyn Fn(u64, u64) + Sync)) => progress = Progress(progress);
    }
}

impl Checkpoint {
    /// Writes its tensors, tied ones under every name. Each file appears whole or not at all, and an index last.
    ///
    /// Plain values and the states of random generators are left out.
    pub fn export_tensors(&self, path: impl AsRef<Path>, export: &TensorExport<'_>) -> Result<ExportedTensors> {
        let path = path.as_ref();
        let format = resolve(export.format, path)?;
        if export.max_shard_size.is_some() && format != Format::Safetensors {
            return Err(Error::Invalid("only safetensors files have shards; leave the shard size out".into()));
        }
        let tensors = names::select(self, export.key.as_deref())?;
        let bytes = tensors.iter().map(|(_, tensor)| tensor.size()).sum();
        let mut copier = Copier::new(path, bytes, export.progress);
        let files = match format {
            Format::Safetensors => shards::write(path, &tensors, export.max_shard_size, &mut copier)?,
            Format::Npy => numpy_write::npy(path, &tensors, &mut copier).map(|()| vec![path.into()])?,
            Format::Npz => numpy_write::npz(path, &tensors, &mut copier).map(|()| vec![path.into()])?,
            other => return Err(other.unfit_for(Content::Tensors)),
        };
        Ok(ExportedTensors { files, tensors: tensors.len(), bytes })
    }
}

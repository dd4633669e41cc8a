//! Writes a checkpoint's tensors to files, a piece at a time.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::{TensorFormat, names, numpy_write, shards};
use crate::error::IoContext;
use crate::storage::Source;
use crate::storage::wait::check_interrupt;
use crate::{Checkpoint, Error, Result, Tensor};

/// Whole chunks, so that none is read twice.
const PIECE_BYTES: usize = 4 << 20;

/// Settings for [`Checkpoint::export_tensors`].
#[derive(Default)]
pub struct TensorExport<'a> {
    format: Option<TensorFormat>,
    key: Option<String>,
    max_shard_bytes: Option<u64>,
    progress: Option<&'a dyn Fn(u64, u64)>,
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

    /// Writes this format, whatever the file's name.
    #[must_use]
    pub fn format(mut self, format: TensorFormat) -> Self {
        self.format = Some(format);
        self
    }

    /// Writes only this part of the state, under its own names: with `model`, `model/h.0.weight` is `h.0.weight`.
    #[must_use]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Splits safetensors into shards with at most this many bytes of tensors. A larger tensor has a shard to itself.
    #[must_use]
    pub fn max_shard_bytes(mut self, bytes: u64) -> Self {
        self.max_shard_bytes = Some(bytes);
        self
    }

    /// Is told the bytes written so far, and their total.
    #[must_use]
    pub fn progress(mut self, progress: &'a dyn Fn(u64, u64)) -> Self {
        self.progress = Some(progress);
        self
    }
}

impl Checkpoint {
    /// Writes its tensors, tied ones under every name. Each file appears whole or not at all, and an index last.
    ///
    /// Plain values and the states of random generators are left out.
    pub fn export_tensors(&self, path: impl AsRef<Path>, export: &TensorExport<'_>) -> Result<ExportedTensors> {
        let path = path.as_ref();
        let format = TensorFormat::resolve(export.format, path)?;
        if export.max_shard_bytes.is_some() && format != TensorFormat::Safetensors {
            return Err(Error::Invalid("only safetensors files have shards; leave the shard size out".into()));
        }
        let tensors = names::select(self, export.key.as_deref())?;
        let bytes = tensors.iter().map(|(_, tensor)| tensor.size()).sum();
        let mut copier = Copier { path, piece: vec![0; PIECE_BYTES], done: 0, total: bytes, progress: export.progress };
        let files = match format {
            TensorFormat::Safetensors => shards::write(path, &tensors, export.max_shard_bytes, &mut copier)?,
            TensorFormat::Npy => numpy_write::npy(path, &tensors, &mut copier).map(|()| vec![path.into()])?,
            TensorFormat::Npz => numpy_write::npz(path, &tensors, &mut copier).map(|()| vec![path.into()])?,
        };
        Ok(ExportedTensors { files, tensors: tensors.len(), bytes })
    }
}

/// Copies tensors through one buffer.
pub(super) struct Copier<'a> {
    path: &'a Path,
    piece: Vec<u8>,
    done: u64,
    total: u64,
    progress: Option<&'a dyn Fn(u64, u64)>,
}

impl Copier<'_> {
    pub fn copy(&mut self, tensor: &Tensor, out: &mut impl Write) -> Result<()> {
        for offset in (0..tensor.size()).step_by(PIECE_BYTES) {
            check_interrupt()?;
            let piece = &mut self.piece[..PIECE_BYTES.min((tensor.size() - offset) as usize)];
            tensor.read(offset, piece)?;
            out.write_all(piece).doing("write", self.path)?;
            self.done += piece.len() as u64;
            self.progress.iter().for_each(|progress| progress(self.done, self.total));
        }
        Ok(())
    }
}

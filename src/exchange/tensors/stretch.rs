//! A tensor's bytes in a file, which a commit reads piece by piece.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::IoContext;
use crate::exchange::source::fault;
use crate::storage::Source;
use crate::{DType, Result};

/// A tensor that a reader found.
pub(super) struct Found {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Whether the file says that PyTorch wrote it.
    pub torch: bool,
    pub source: Box<dyn Source>,
}

pub(super) struct Stretch {
    pub file: Arc<File>,
    pub path: PathBuf,
    pub start: u64,
    pub size: u64,
}

impl Source for Stretch {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(out, self.start + offset).doing("read", &self.path)
    }
}

/// The file and its length. Its type is checked first, because opening a pipe can wait for ever.
pub(super) fn open_regular(path: &Path) -> Result<(File, u64)> {
    let metadata = path.metadata().doing("open", path)?;
    if !metadata.is_file() {
        return Err(fault(path, None, "it is not a regular file; save the tensors in one first"));
    }
    Ok((File::open(path).doing("open", path)?, metadata.len()))
}

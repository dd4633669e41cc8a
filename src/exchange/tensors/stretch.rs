//! A tensor's bytes in a file, which a commit reads piece by piece.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::IoContext;
use crate::store::Source;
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

//! Streams tensors out of the store.

use std::io::Write;
use std::path::Path;

use crate::error::IoContext;
use crate::exchange::progress::Progress;
use crate::store::Source;
use crate::wait::check_interrupt;
use crate::{Result, Tensor};

/// Whole chunks, so that none is read twice.
const PIECE_BYTES: usize = 4 << 20;

/// Copies tensors through one buffer.
pub(super) struct Copier<'a> {
    path: &'a Path,
    piece: Vec<u8>,
    done: u64,
    total: u64,
    progress: Progress<'a>,
}

impl<'a> Copier<'a> {
    /// `path` names the target in errors, and `total` is the size of all that will be copied.
    pub fn new(path: &'a Path, total: u64, progress: Progress<'a>) -> Self {
        Copier { path, piece: vec![0; PIECE_BYTES], done: 0, total, progress }
    }

    pub fn copy(&mut self, tensor: &Tensor, out: &mut impl Write) -> Result<()> {
        for offset in (0..tensor.size()).step_by(PIECE_BYTES) {
            check_interrupt()?;
            let piece = &mut self.piece[..PIECE_BYTES.min((tensor.size() - offset) as usize)];
            tensor.read(offset, piece)?;
            out.write_all(piece).doing("write", self.path)?;
            self.done += piece.len() as u64;
            self.progress.tell(self.done, self.total);
        }
        Ok(())
    }
}

//! The chunks that the writer has used lately, and so can use again instead of writing them.
//!
//! Entries are only added under the commit lock, which a sweep holds too. So none names bytes that are gone.

use std::collections::HashMap;

use crate::format::records::{ChunkRef, Hash};

/// A generation holds this many chunks, or those of one commit if they are more.
const GENERATION_CHUNKS: usize = 1 << 16;

/// Two generations of chunks. The flag says whether this process has written the chunk, or has read it back whole.
#[derive(Default)]
pub(crate) struct Known([HashMap<Hash, (ChunkRef, bool)>; 2]);

impl Known {
    pub fn get(&self, key: &Hash) -> Option<(ChunkRef, bool)> {
        self.0.iter().find_map(|generation| generation.get(key).copied())
    }

    pub fn add(&mut self, chunks: impl ExactSizeIterator<Item = ChunkRef>, verified: bool) {
        if chunks.len() > 0 && self.0[0].len() >= GENERATION_CHUNKS.max(chunks.len()) {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        for chunk in chunks.filter(|chunk| !chunk.is_row()) {
            let verified = verified || self.get(&chunk.key) == Some((chunk, true));
            self.0[0].insert(chunk.key, (chunk, verified));
        }
    }

    /// Notes how a read of a chunk has ended. It adds no entry, so any thread may call it.
    pub fn note_read(&mut self, chunk: &ChunkRef, whole: bool) {
        for entry in self.0.iter_mut().filter_map(|it| it.get_mut(&chunk.key)).filter(|(own, _)| own == chunk) {
            entry.1 = whole;
        }
    }

    pub fn forget(&mut self, is_gone: impl Fn(&ChunkRef) -> bool) {
        self.0.iter_mut().for_each(|generation| generation.retain(|_, (chunk, _)| !is_gone(chunk)));
    }
}

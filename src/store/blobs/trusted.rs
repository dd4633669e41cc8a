//! The chunks that this process has written or verified, and so may reuse without reading them.

use std::collections::HashSet;

use crate::format::records::Hash;

#[derive(Default)]
pub(crate) struct Trusted {
    chunks: HashSet<Hash>,
    removals: u64,
}

/// A moment before a chunk was looked up.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Moment(u64);

impl Trusted {
    pub fn contains(&self, hash: &Hash) -> bool {
        self.chunks.contains(hash)
    }

    /// For a caller that no sweep can overtake, since it is writing.
    pub fn insert(&mut self, hash: Hash) {
        self.chunks.insert(hash);
    }

    pub fn now(&self) -> Moment {
        Moment(self.removals)
    }

    /// Trusts a chunk that was read back whole, unless a sweep may have removed it since it was looked up.
    pub fn insert_unless_removed_since(&mut self, looked_up: Moment, hash: Hash) {
        if looked_up == self.now() {
            self.chunks.insert(hash);
        }
    }

    /// Notes that a chunk's row is gone from the trees.
    pub fn remove(&mut self, hash: &Hash) {
        self.removals += 1;
        self.chunks.remove(hash);
    }

    /// Notes that a chunk did not read back whole.
    pub fn distrust(&mut self, hash: &Hash) {
        self.chunks.remove(hash);
    }
}

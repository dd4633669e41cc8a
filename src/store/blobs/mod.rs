//! Blobs: bytes of any length, stored as chunks that are known by their hashes and lie in packs.

pub(super) mod buffer;
pub(super) mod bundle;
mod compression;
pub(super) mod handover;
pub(super) mod known;
mod pack_copy;
pub(super) mod pack_reader;
pub(super) mod packs;
pub(super) mod place;
mod read;
mod space;
mod spread;
pub(super) mod sweep;
mod window;
pub(super) mod write;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::database::Database;
use crate::format::codec::Record;
use crate::format::records::{Chunk, ChunkRef, Hash};

/// How a writer stores bulk data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlobOptions {
    /// The largest state, page or block of history that is kept in a row instead of a pack.
    pub inline_limit: usize,
    pub compress: bool,
}

impl Default for BlobOptions {
    fn default() -> Self {
        BlobOptions { inline_limit: 4096, compress: false }
    }
}

/// Reads, writes and frees a run's blobs.
pub(crate) struct BlobStore {
    db: Arc<Database>,
    /// The chunks that tensors in this process refer to.
    pins: Mutex<Vec<Weak<[ChunkRef]>>>,
    /// See [`BlobStore::hold_rows`].
    held_rows: Mutex<HashMap<Hash, Record<Chunk>>>,
}

impl BlobStore {
    pub(super) fn new(db: Arc<Database>) -> Self {
        BlobStore { db, pins: Mutex::default(), held_rows: Mutex::default() }
    }

    pub fn options(&self) -> BlobOptions {
        self.db.shared.blob_options
    }
}

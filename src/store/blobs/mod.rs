//! Blobs: bytes of any length, stored as chunks that are known by their hashes and lie in packs.

pub(super) mod buffer;
mod compression;
pub(super) mod handover;
mod pack_copy;
pub(super) mod packs;
mod read;
pub(super) mod sweep;
pub(super) mod trusted;
pub(super) mod write;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::database::Database;
use crate::format::records::Blob;

/// How a writer stores bulk data.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BlobOptions {
    /// The largest chunk or page that is kept in a row instead of a pack.
    pub inline_limit: usize,
    pub compress: bool,
}

/// Reads, writes and frees a run's blobs. The database says where each chunk lies.
pub(crate) struct BlobStore {
    db: Arc<Database>,
    /// The blobs that tensors in this process refer to.
    pins: Mutex<Vec<Weak<Blob>>>,
}

impl BlobStore {
    pub(super) fn new(db: Arc<Database>) -> Self {
        BlobStore { db, pins: Mutex::default() }
    }

    pub fn options(&self) -> BlobOptions {
        self.db.shared.blob_options
    }
}

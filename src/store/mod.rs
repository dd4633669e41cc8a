//! A run's files, and the transactions that change them. `docs/architecture.md` gives the reasons.

mod attachments;
mod batch;
mod blobs;
mod commit_lock;
mod database;
#[cfg(test)]
mod fault_tests;
mod fs;
mod index;
pub(crate) mod journal;
mod writer;

pub use blobs::write::Source;

pub(crate) use batch::Batch;
pub(crate) use blobs::BlobOptions;
pub(crate) use blobs::buffer::PageBuffer;
pub(crate) use blobs::bundle::BundleWriter;
pub(crate) use blobs::handover::Handover;
pub(crate) use blobs::pack_reader::PackReader;
pub(crate) use blobs::packs::PackWriter;
pub(crate) use blobs::place::Codec;
pub(crate) use blobs::sweep::{Needs, Scope, Sweep};
pub(crate) use blobs::write::{CHUNK_BYTES, WritePlan};
pub(crate) use commit_lock::CommitGuard;
pub(crate) use database::{Buffered, Database};
pub(crate) use fs::dir::{RunDir, local_path, split_url};
pub(crate) use fs::format_file::Format;
pub(crate) use fs::lock::WriterLock;
#[cfg(feature = "mirror")]
pub(crate) use fs::process::PerProcess;
pub(crate) use fs::process::Process;
pub(crate) use fs::remote::{Origin, Remote};
pub(crate) use fs::seam::{Disk, File, FileSystem, Open, read_only};
pub(crate) use index::salvage::Salvage;
pub(crate) use index::trees::View;

use std::sync::Arc;

use self::blobs::BlobStore;
use self::commit_lock::CommitLock;

/// An open run, as the upper layers see it.
pub(crate) struct Store {
    /// The rows. They are read through a [`View`], and changed by writing a [`Batch`], which becomes one journal entry.
    pub db: Arc<Database>,
    /// The bytes that are too large for a row.
    pub blobs: BlobStore,
    /// Puts commits and other long changes in call order.
    pub commits: CommitLock,
}

impl Store {
    pub fn new(db: Database) -> Arc<Self> {
        let db = Arc::new(db);
        Arc::new(Store { blobs: BlobStore::new(db.clone()), commits: CommitLock::new(db.clone()), db })
    }
}

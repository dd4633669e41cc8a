//! The bottom layer: a run's files, and the transactions that change them.
//!
//! Upper layers see a [`Store`]. They read typed tables through it, and change them by writing a
//! [`Batch`], which becomes one journal entry. `docs/architecture.md` gives the reasons.

mod batch;
mod blob_read;
mod blob_write;
mod buffer;
mod closed;
pub(crate) mod codec;
mod dir;
#[cfg(test)]
mod fault_tests;
pub(crate) mod format;
pub(crate) mod fs;
#[cfg(test)]
pub(crate) mod golden;
mod index;
pub(crate) mod journal;
pub(crate) mod keys;
mod lock;
mod pack_copy;
pub(crate) mod packs;
mod planes;
mod process;
pub(crate) mod records;
mod salvage;
mod scratch;
mod shares;
mod store;
mod sweep;
pub(crate) mod tables;
pub(crate) mod threads;
pub(crate) mod trees;
mod trusted;
mod turns;
pub(crate) mod value;
pub(crate) mod wait;
mod witness;
mod writer;

pub(crate) use batch::Batch;
pub use blob_write::Source;
pub(crate) use blob_write::{CHUNK_BYTES, WritePlan};
pub(crate) use buffer::PageBuffer;
pub(crate) use dir::{RunDir, local_path};
pub(crate) use lock::WriterLock;
pub(crate) use process::check_process;
pub(crate) use salvage::Salvage;
pub(crate) use shares::Share;
pub(crate) use store::{Buffered, Store};
pub(crate) use sweep::Sweep;
pub(crate) use trees::View;
pub(crate) use turns::Turn;
pub(crate) use writer::Placing;

/// Milliseconds since the Unix epoch.
pub(crate) fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// The time that [`now_ms`] stood for.
pub(crate) fn time_from_ms(ms: u64) -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_millis(ms)
}

/// A number that no other process will draw, for the names of runs, generations and packs.
pub(crate) fn random_id() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

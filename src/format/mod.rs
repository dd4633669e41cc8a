//! What a run's bytes mean: the stored records, the tables that hold them, and plain values. It reads no file.

pub(crate) mod codec;
pub(crate) mod columns;
#[cfg(test)]
pub(crate) mod golden;
pub(crate) mod keys;
pub(crate) mod records;
pub(crate) mod tables;
mod value;

pub use value::Value;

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

//! Logged numbers.

pub(super) mod block;
pub(super) mod merge;
pub(super) mod read;
pub(super) mod summary;
pub(super) mod write;

//! Logged numbers.

pub(super) mod read;
pub(super) mod timed;
pub(super) mod write;

//! Logged values other than numbers. Each is some bytes with a media type, so a new kind needs no new format.

mod block;
pub(super) mod merge;
pub(super) mod read;
pub(super) mod value;
pub(super) mod write;

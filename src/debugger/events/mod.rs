//! What the streams' events say, and the typed way to read and write them.

pub(super) mod body;
mod stored;
pub(super) mod stream;

//! What a trainer adds to a run between commits: attempts, scalars, media and the events of the eight streams.
//!
//! Each kind has a folder with a writer, which gathers additions into blocks, and a reader of those blocks.

mod attempts;
mod flusher;
mod intake;
mod media;
mod merge;
mod own;
mod pending;
mod repeat;
mod scalars;
mod streams;

pub use attempts::Attempt;
pub use media::value::{Media, MediaInfo};
pub use repeat::Difference;
pub use scalars::read::Series;
pub use scalars::summary::ScalarSummary;

pub(crate) use crate::format::columns::Point;
pub(crate) use flusher::Flusher;
pub(crate) use intake::{Addition, History, MAX_NAME_BYTES, Relay};
pub(crate) use media::merge::cut_media;
pub(crate) use media::write::Waiting as WaitingMedia;
pub(crate) use own::MACHINE;
pub(crate) use repeat::Expected;
pub(crate) use scalars::block::OpenBlock;
pub(crate) use scalars::merge::cut_scalars;
pub(crate) use scalars::read::keep_last;
pub(crate) use streams::read::block_events;
pub(crate) use streams::write::empty_block;

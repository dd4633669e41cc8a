//! Typed queries and changes, as methods of [`View`] and [`Batch`], and the one walker of what refers to what.
//!
//! No layer above this one knows a table or how its keys are built.

mod attempts;
mod checkpoints;
mod datasets;
mod media;
mod references;
mod scalars;
mod sessions;
mod streams;

pub use checkpoints::CheckpointInfo;
pub use streams::{Position, StreamKind};

pub(crate) use attempts::{Spans, new_attempt};
pub(crate) use checkpoints::CheckpointKey;
pub(crate) use media::MediaRow;
pub(crate) use references::{Referent, Row, owner_of};
pub(crate) use scalars::{ScalarBody, ScalarKey, ScalarRow};
pub(crate) use sessions::{IdKind, SnapshotRow};
pub(crate) use streams::BlockKey;

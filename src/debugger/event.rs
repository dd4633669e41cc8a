//! The streams' names, positions and events.

use std::fmt;
use std::str::FromStr;

use super::Body;
use crate::storage::tables;
use crate::{Error, Result};

/// One of the debugger's eight streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StreamKind {
    /// Orders to the trainer.
    Command,
    /// Notices to viewers.
    Data,
    /// The debugger's state.
    Metadata,
    /// Each rank's graphs.
    Graph,
    /// Each rank's recorded tensors.
    Tensor,
    /// Changes to the watchpoints.
    Watchpoint,
    /// Each rank's watchpoint hits.
    WatchpointHit,
    /// The devices that take part.
    Device,
}

impl StreamKind {
    /// Every stream.
    pub const ALL: &[StreamKind] = {
        use StreamKind::*;
        &[Command, Data, Metadata, Graph, Tensor, Watchpoint, WatchpointHit, Device]
    };

    /// Its name, such as `watchpoint_hit`.
    pub fn name(self) -> &'static str {
        let tree = tables::NAMES[usize::from(self.table().id)];
        tree.trim_start_matches("streams/")
    }

    /// Whether each rank has its own events and positions.
    pub fn is_per_rank(self) -> bool {
        matches!(self, StreamKind::Graph | StreamKind::Tensor | StreamKind::WatchpointHit)
    }

    pub(crate) fn table(self) -> tables::StreamTable {
        match self {
            StreamKind::Command => tables::COMMAND_STREAM,
            StreamKind::Data => tables::DATA_STREAM,
            StreamKind::Metadata => tables::METADATA_STREAM,
            StreamKind::Graph => tables::GRAPH_STREAM,
            StreamKind::Tensor => tables::TENSOR_STREAM,
            StreamKind::Watchpoint => tables::WATCHPOINT_STREAM,
            StreamKind::WatchpointHit => tables::HIT_STREAM,
            StreamKind::Device => tables::DEVICE_STREAM,
        }
    }
}

impl fmt::Display for StreamKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for StreamKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|kind| kind.name().eq_ignore_ascii_case(&name.replace('-', "_")));
        found.copied().ok_or_else(|| Error::unknown("stream", name, Self::ALL))
    }
}

/// A place in a stream. It stays valid when the run is reopened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Position {
    /// How many times the stream had been cleaned.
    pub epoch: u64,
    /// How many events of that epoch come before.
    pub sequence: u64,
}

impl Position {
    /// The place after `sequence` events of an epoch.
    pub fn new(epoch: u64, sequence: u64) -> Self {
        Position { epoch, sequence }
    }

    /// The place of the event after this one.
    pub fn next(self) -> Position {
        Position { sequence: self.sequence.saturating_add(1), ..self }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {})", self.epoch, self.sequence)
    }
}

/// An event of a stream.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Its place in the stream.
    pub position: Position,
    /// The step that it belongs to.
    pub step: u64,
    /// The attempt that wrote it.
    pub attempt: u32,
    /// The rank that wrote it.
    pub rank: u32,
    /// What it says.
    pub body: Body,
}

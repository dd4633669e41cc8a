//! The streams' names and positions, and their blocks of events.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::format::codec::Record;
use crate::format::records::EventBlock;
use crate::format::tables;
use crate::store::{Batch, View};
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

    /// The partition that holds a rank's events: its own, or the only one.
    pub(crate) fn partition(self, rank: u32) -> u32 {
        if self.is_per_rank() { rank } else { 0 }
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
        self.after(1)
    }

    pub(crate) fn after(self, events: u32) -> Position {
        Position { sequence: self.sequence.saturating_add(events.into()), ..self }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {})", self.epoch, self.sequence)
    }
}

/// A block's partition, and the position of its first event.
pub(crate) type BlockKey = (u32, Position);

impl View<'_> {
    /// The partitions of a stream that have events, ascending.
    pub fn partitions(self, kind: StreamKind) -> Result<Vec<u32>> {
        let mut partitions = Vec::new();
        let mut next = self.range(kind.table(), ..).next();
        while let Some(((partition, ..), _)) = next.transpose()? {
            next = self.range(kind.table(), (partition, u64::MAX, u64::MAX)..).next();
            partitions.push(partition);
        }
        Ok(partitions)
    }

    /// Where a partition's next event will go.
    pub fn tail(self, kind: StreamKind, partition: u32) -> Result<Position> {
        let last = self.range(kind.table(), (partition, 0, 0)..=(partition, u64::MAX, u64::MAX)).next_back();
        let last = last.map(with_position).transpose()?;
        Ok(last.map_or(Position::default(), |((_, first), block)| first.after(block.count.to_native())))
    }

    /// A stream's blocks, by partition and position.
    pub fn event_blocks(
        self,
        kind: StreamKind,
    ) -> impl DoubleEndedIterator<Item = Result<(BlockKey, Record<EventBlock>)>> {
        self.range(kind.table(), ..).map(with_position)
    }

    /// The ranks that have quiet stretches, ascending.
    pub fn quiet_ranks(self) -> Result<BTreeSet<u32>> {
        Ok(self.keys(tables::QUIET)?.into_iter().map(|(rank, ..)| rank).collect())
    }

    /// Each stretch of the tensor stream in which no tensor turned finite or non-finite: its start, and its end.
    pub fn quiet_stretches(self, from: BlockKey) -> Result<Vec<(Position, Position)>> {
        let (key, last) = (table_key(from), (from.0, u64::MAX, u64::MAX));
        let before = self.range(tables::QUIET, (from.0, from.1.epoch, 0)..key).next_back();
        let rows = before.into_iter().chain(self.range(tables::QUIET, key..=last)).map(with_position);
        rows.map(|row| row.map(|((_, start), end)| (start, Position::new(start.epoch, end.to_native())))).collect()
    }

    /// A partition's blocks, from the one that may hold the event at `from`.
    pub fn event_blocks_from(
        self,
        kind: StreamKind,
        (partition, from): BlockKey,
    ) -> impl Iterator<Item = Result<(BlockKey, Record<EventBlock>)>> {
        let key = table_key((partition, from));
        let before = self.range(kind.table(), (partition, from.epoch, 0)..key).next_back();
        before.into_iter().chain(self.range(kind.table(), key..=(partition, u64::MAX, u64::MAX))).map(with_position)
    }
}

impl Batch {
    /// Sets the sequence number at which a quiet stretch ends, or forgets the stretch.
    pub fn put_quiet(&mut self, start: BlockKey, end: Option<u64>) {
        match end {
            Some(end) => self.put(tables::QUIET, &table_key(start), &end),
            None => self.remove(tables::QUIET, &table_key(start)),
        }
    }

    pub fn put_events(&mut self, kind: StreamKind, key: BlockKey, block: &EventBlock) {
        self.put(kind.table(), &table_key(key), block);
    }
}

pub(super) fn table_key((partition, first): BlockKey) -> (u32, u64, u64) {
    (partition, first.epoch, first.sequence)
}

fn with_position<T>(row: Result<((u32, u64, u64), T)>) -> Result<(BlockKey, T)> {
    row.map(|((partition, epoch, sequence), block)| ((partition, Position { epoch, sequence }), block))
}

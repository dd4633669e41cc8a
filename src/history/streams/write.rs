//! Gathers a stream's events into blocks.
//!
//! Each flush stores the new events as a small piece. Once there are enough pieces or bytes, one block takes their
//! place, so a slow, long run does not fill the trees with tiny rows.

use super::quiet::Quiet;
use crate::catalog::{BlockKey, Position, Row, StreamKind};
use crate::format::codec;
use crate::format::records::{Body, Event, EventBlock, Events, PackContent};
use crate::store::Batch;

const MAX_PIECES: usize = 128;
const BLOCK_BYTES: usize = 256 << 10;
/// A finished block of more than this goes to a pack, since sled keeps what it holds in memory.
const SPILL_BYTES: usize = 64 << 10;

/// The end of one partition of a stream.
pub(crate) struct StreamLog {
    kind: StreamKind,
    partition: u32,
    /// The place of the first of `events`.
    first: Position,
    events: Vec<Event>,
    bytes: usize,
    /// Where in `events` each stored piece ends.
    piece_ends: Vec<usize>,
    quiet: Quiet,
}

impl StreamLog {
    pub fn new(kind: StreamKind, partition: u32, tail: Position) -> Self {
        StreamLog {
            kind,
            partition,
            first: tail,
            events: Vec::new(),
            bytes: 0,
            piece_ends: Vec::new(),
            quiet: Quiet::default(),
        }
    }

    pub fn tail(&self) -> Position {
        Position { sequence: self.first.sequence + self.events.len() as u64, ..self.first }
    }

    pub fn push(&mut self, event: Event, bytes: usize, batch: &mut Batch) -> Position {
        let position = self.tail();
        if let (StreamKind::Tensor, Body::Tensors(tensors)) = (self.kind, &event.body) {
            self.quiet.note((self.partition, position), (event.attempt, event.step), tensors, batch);
        }
        self.events.push(event);
        self.bytes += bytes;
        if self.bytes >= BLOCK_BYTES {
            self.finish_block(batch);
        }
        position
    }

    pub fn drain(&mut self, batch: &mut Batch) {
        self.quiet.drain(batch);
        let stored = self.piece_ends.last().copied().unwrap_or(0);
        if stored == self.events.len() {
            return;
        }
        if self.piece_ends.len() >= MAX_PIECES {
            return self.finish_block(batch);
        }
        let piece = &self.events[stored..];
        batch.put_events(self.kind, self.key(stored), &block(piece, Events::Inline(piece.to_vec())));
        self.piece_ends.push(self.events.len());
    }

    /// Opens the next epoch, and returns its start.
    pub fn clean(&mut self, batch: &mut Batch) -> Position {
        self.finish_block(batch);
        self.first = Position { epoch: self.first.epoch + 1, sequence: 0 };
        batch.put_events(self.kind, self.key(0), &empty_block());
        self.first
    }

    pub fn finish_block(&mut self, batch: &mut Batch) {
        if self.events.is_empty() {
            return;
        }
        // Each piece but the first starts where another ends, and the block overwrites the first.
        for &start in self.piece_ends.iter().filter(|&&end| end < self.events.len()) {
            batch.remove_row(&Row::Events(self.kind, self.key(start)));
        }
        let events = match self.bytes > SPILL_BYTES {
            true => Events::Spilled(batch.attach(PackContent::Events, &codec::encode(&self.events))),
            false => Events::Inline(self.events.clone()),
        };
        batch.put_events(self.kind, self.key(0), &block(&self.events, events));
        let quiet = std::mem::take(&mut self.quiet);
        *self = StreamLog { quiet, ..StreamLog::new(self.kind, self.partition, self.tail()) };
    }

    fn key(&self, index: usize) -> BlockKey {
        (self.partition, self.first.after(index as u32))
    }
}

/// Marks a position without holding an event.
pub(crate) fn empty_block() -> EventBlock {
    block(&[], Events::Inline(Vec::new()))
}

fn block(events: &[Event], stored: Events) -> EventBlock {
    let steps = || events.iter().map(|event| event.step);
    EventBlock {
        count: events.len() as u32,
        min_step: steps().min().unwrap_or(0),
        max_step: steps().max().unwrap_or(0),
        min_attempt: events.first().map_or(0, |event| event.attempt),
        max_attempt: events.last().map_or(0, |event| event.attempt),
        events: stored,
    }
}

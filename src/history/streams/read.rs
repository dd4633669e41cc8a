//! Reads one partition of a stream.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::catalog::{BlockKey, Position, Spans, StreamKind};
use crate::format::records::{Event, Events};
use crate::history::intake::History;
use crate::store::Store;
use crate::wait::check_interrupt;
use crate::{Error, Result};

/// A walk over a stream's stored events that holds one block at a time.
pub(crate) struct Scan {
    store: Arc<Store>,
    kind: StreamKind,
    partition: u32,
    spans: Option<Spans>,
    steps: RangeInclusive<u64>,
    /// Where the next block is looked for.
    from: Position,
    tail: Position,
    block: std::vec::IntoIter<(Position, Event)>,
}

impl History {
    /// Where the next event will go. A position is only handed to readers once it is durable.
    pub fn tail(&self, kind: StreamKind, partition: u32) -> Result<Position> {
        let stored = || self.store.db.read(|view| view.tail(kind, partition));
        let durable = stored()?;
        if self.pending_tail(kind, partition).is_none_or(|tail| tail == durable) {
            return Ok(durable);
        }
        self.store.db.flush()?;
        stored()
    }

    /// The events from `from` up to the present tail that are within `steps`, and on a timeline if one is given.
    pub fn scan(
        &self,
        kind: StreamKind,
        (partition, from): BlockKey,
        spans: Option<Spans>,
        steps: RangeInclusive<u64>,
    ) -> Result<Scan> {
        let (store, block) = (self.store.clone(), Vec::new().into_iter());
        match self.tail(kind, partition)? {
            tail if from > tail => Err(Error::PastTail { position: from, tail }),
            tail => Ok(Scan { store, kind, partition, spans, steps, from, tail, block }),
        }
    }
}

impl Scan {
    /// Loads the next block that may hold a wanted event. Returns false if there is none.
    fn advance(&mut self) -> Result<bool> {
        check_interrupt()?;
        let from = self.from;
        let found = self.store.db.read(|view| {
            for row in view.event_blocks_from(self.kind, (self.partition, from)) {
                let ((_, start), block) = row?;
                let end = start.after(block.count.to_native());
                let overlaps = block.min_step <= *self.steps.end() && block.max_step >= *self.steps.start();
                if block.count > 0 && end > from && overlaps {
                    return Ok(Some((start, end, block.owned().events)));
                }
            }
            Ok(None)
        })?;
        let Some((start, end, events)) = found else { return Ok(false) };
        let positions = (0..).map(|index| start.after(index));
        let wanted = positions.zip(block_events(&self.store, events)?).filter(|(position, event)| {
            (from..self.tail).contains(position)
                && self.steps.contains(&event.step)
                && self.spans.as_ref().is_none_or(|spans| spans.contains(event.attempt, event.step))
        });
        (self.block, self.from) = (wanted.collect::<Vec<_>>().into_iter(), end);
        Ok(true)
    }
}

impl Iterator for Scan {
    type Item = Result<(Position, Event)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(event) = self.block.next() {
                return Some(Ok(event));
            }
            match (self.from < self.tail).then(|| self.advance())? {
                Ok(true) => {}
                ended => {
                    self.from = self.tail;
                    return ended.err().map(Err);
                }
            }
        }
    }
}

pub(crate) fn block_events(store: &Store, events: Events) -> Result<Vec<Event>> {
    match events {
        Events::Inline(events) => Ok(events),
        Events::Spilled(blob) => Ok(store.blobs.read_record::<Vec<Event>>(&blob.rows())?.owned()),
    }
}

//! Reads and writes one stream.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::catalog::{Position, Spans, StreamKind};
use crate::debugger::{Body, Event};
use crate::format::records;
use crate::history::History;
use crate::wait::check_interrupt;
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(5);

/// One stream, or one rank's part of it. Reading consumes nothing, and no event is ever overwritten.
///
/// Positions never rewind, so a stream also holds the events of abandoned attempts.
#[derive(Clone)]
pub struct Stream {
    history: Arc<History>,
    kind: StreamKind,
    rank: u32,
}

impl Stream {
    /// How long [`Stream::get`] waits at the tail.
    pub const TIMEOUT: Duration = Duration::from_secs(25);

    pub(crate) fn new(history: Arc<History>, kind: StreamKind) -> Self {
        Stream { history, kind, rank: 0 }
    }

    /// The same stream as another rank uses it.
    #[must_use]
    pub fn rank(&self, rank: u32) -> Stream {
        Stream { rank, ..self.clone() }
    }

    /// The ranks that have a part of their own, ascending.
    pub fn ranks(&self) -> Result<Vec<u32>> {
        self.history.store.db.flush()?;
        self.history.store.db.read(|view| view.partitions(self.kind))
    }

    /// Appends an event, and returns its position. It reaches the journal within a second.
    pub fn put(&self, step: u64, body: impl Into<Body>) -> Result<Position> {
        self.history.put(self.kind, self.rank, step, body.into().into_record()?)
    }

    /// As [`Stream::put`], for a trainer of any rank.
    pub(crate) fn note(&self, step: u64, body: Body) -> Result<()> {
        self.history.note(self.kind, self.rank, step, body.into_record()?)
    }

    /// Opens the next epoch, and returns its start. [`Stream::read`] still reads the old ones.
    pub fn clean(&self) -> Result<Position> {
        self.history.clean(self.kind, self.partition())
    }

    /// Where the next event will go.
    pub fn tail(&self) -> Result<Position> {
        self.history.tail(self.kind, self.partition())
    }

    /// Whether [`Stream::get`] would return an event at once. It never waits.
    pub fn has(&self, position: Position) -> Result<bool> {
        match self.tail()? {
            tail if position > tail => Err(Error::PastTail { position, tail }),
            tail if position.epoch < tail.epoch => Err(Error::Cleaned { start: Position { sequence: 0, ..tail } }),
            tail => Ok(position < tail),
        }
    }

    /// The event at `position` and the position after it. At the tail it waits for a put, a clean
    /// or [`Stream::TIMEOUT`], after which it gives `None`.
    pub fn get(&self, position: Position) -> Result<Option<(Event, Position)>> {
        self.get_within(position, Self::TIMEOUT)
    }

    /// As [`Stream::get`], with another timeout.
    pub fn get_within(&self, position: Position, timeout: Duration) -> Result<Option<(Event, Position)>> {
        let started = Instant::now();
        while !self.has(position)? {
            if started.elapsed() >= timeout {
                return Ok(None);
            }
            check_interrupt()?;
            std::thread::sleep(POLL);
        }
        Ok(self.read(position, 1)?.pop().map(|event| (event.position.next(), event)).map(|(next, event)| (event, next)))
    }

    /// Up to `limit` events from `from` on, through old epochs too. It never waits.
    pub fn read(&self, from: Position, limit: usize) -> Result<Vec<Event>> {
        self.walk(None, from, 0..=u64::MAX)?.take(limit).collect()
    }

    /// The events from `from` up to the present tail that are on a timeline and within `steps`.
    pub(crate) fn scan(
        &self,
        spans: Spans,
        from: Position,
        steps: RangeInclusive<u64>,
    ) -> Result<impl Iterator<Item = Result<Event>> + use<>> {
        self.walk(Some(spans), from, steps)
    }

    fn walk(
        &self,
        spans: Option<Spans>,
        from: Position,
        steps: RangeInclusive<u64>,
    ) -> Result<impl Iterator<Item = Result<Event>> + use<>> {
        let db = self.history.store.db.clone();
        Ok(self.history.scan(self.kind, (self.partition(), from), spans, steps)?.map(move |stored| {
            let (position, records::Event { step, attempt, rank, body }) = stored?;
            let body = Body::from_record(body, step, rank).ok_or_else(|| db.malformed("an event makes no sense"))?;
            Ok(Event { position, step, attempt, rank, body })
        }))
    }

    fn partition(&self) -> u32 {
        self.kind.partition(self.rank)
    }
}

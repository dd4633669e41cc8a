//! Reads and writes one stream.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Body, Event, History, Position, Spans, StreamKind};
use crate::storage::records::{self, Events};
use crate::storage::wait::check_interrupt;
use crate::storage::{Store, View};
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
        self.store().flush()?;
        self.store().read(|view| ranks(view, self.kind))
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
        self.history.clean(self.kind, self.lane())
    }

    /// Where the next event will go.
    pub fn tail(&self) -> Result<Position> {
        let stored = || self.store().read(|view| tail(view, self.kind, self.lane()));
        let durable = stored()?;
        // A position is only handed to readers once it is stable.
        if self.history.tail(self.kind, self.lane()).is_none_or(|tail| tail == durable) {
            return Ok(durable);
        }
        self.store().flush()?;
        stored()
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
    pub(super) fn scan(&self, spans: Spans, from: Position, steps: RangeInclusive<u64>) -> Result<Scan> {
        self.walk(Some(spans), from, steps)
    }

    fn walk(&self, spans: Option<Spans>, from: Position, steps: RangeInclusive<u64>) -> Result<Scan> {
        match self.tail()? {
            tail if from > tail => Err(Error::PastTail { position: from, tail }),
            tail => Ok(Scan { stream: self.clone(), spans, steps, from, tail, block: Vec::new().into_iter() }),
        }
    }

    fn lane(&self) -> u32 {
        lane(self.kind, self.rank)
    }

    fn store(&self) -> &Store {
        &self.history.store
    }
}

/// A walk over a stream that holds one block at a time.
pub(super) struct Scan {
    stream: Stream,
    spans: Option<Spans>,
    steps: RangeInclusive<u64>,
    /// Where the next block is looked for.
    from: Position,
    tail: Position,
    block: std::vec::IntoIter<(Position, records::Event)>,
}

impl Scan {
    /// Loads the next block that may hold a wanted event. Returns false if there is none.
    fn advance(&mut self) -> Result<bool> {
        check_interrupt()?;
        let (lane, table, from) = (self.stream.lane(), || self.stream.kind.table(), self.from);
        let found = self.stream.store().read(|view| {
            let key = (lane, from.epoch, from.sequence);
            let before = view.range(table(), (lane, from.epoch, 0)..key).next_back();
            for row in before.into_iter().chain(view.range(table(), key..=(lane, u64::MAX, u64::MAX))) {
                let ((_, epoch, sequence), block) = row?;
                let end = Position { epoch, sequence: sequence + u64::from(block.count.to_native()) };
                if block.count > 0
                    && end > from
                    && block.min_step <= *self.steps.end()
                    && block.max_step >= *self.steps.start()
                {
                    return Ok(Some((Position { epoch, sequence }, end, block.owned().events)));
                }
            }
            Ok(None)
        })?;
        let Some((start, end, events)) = found else { return Ok(false) };
        let positions = (start.sequence..).map(|sequence| Position { sequence, ..start });
        let wanted = positions.zip(block_events(self.stream.store(), events)?).filter(|(position, event)| {
            (from..self.tail).contains(position)
                && self.steps.contains(&event.step)
                && self.spans.as_ref().is_none_or(|spans| spans.contains(event.attempt, event.step))
        });
        (self.block, self.from) = (wanted.collect::<Vec<_>>().into_iter(), end);
        Ok(true)
    }
}

impl Iterator for Scan {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        loop {
            if let Some((position, records::Event { step, attempt, rank, body })) = self.block.next() {
                let body = Body::from_record(body, step, rank)
                    .ok_or_else(|| self.stream.store().malformed("an event makes no sense"));
                return Some(body.map(|body| Event { position, step, attempt, rank, body }));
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

/// The rank under which `rank`'s events are kept.
pub(super) fn lane(kind: StreamKind, rank: u32) -> u32 {
    if kind.is_per_rank() { rank } else { 0 }
}

pub(super) fn ranks(view: View<'_>, kind: StreamKind) -> Result<Vec<u32>> {
    let mut ranks = Vec::new();
    let mut next = view.range(kind.table(), ..).next();
    while let Some(((rank, ..), _)) = next.transpose()? {
        next = view.range(kind.table(), (rank, u64::MAX, u64::MAX)..).next();
        ranks.push(rank);
    }
    Ok(ranks)
}

pub(super) fn tail(view: View<'_>, kind: StreamKind, lane: u32) -> Result<Position> {
    let last = view.range(kind.table(), (lane, 0, 0)..=(lane, u64::MAX, u64::MAX)).next_back().transpose()?;
    Ok(last.map_or(Position::default(), |((_, epoch, first), block)| Position {
        epoch,
        sequence: first + u64::from(block.count.to_native()),
    }))
}

fn block_events(store: &Store, events: Events) -> Result<Vec<records::Event>> {
    match events {
        Events::Inline(events) => Ok(events),
        Events::Spilled(blob) => Ok(store.read_record::<Vec<records::Event>>(&blob)?.owned()),
    }
}

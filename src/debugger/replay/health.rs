//! Finds the step at which a run went wrong.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::scalar_health::ScalarHealth;
use crate::Result;
use crate::catalog::{Position, Spans, StreamKind};
use crate::debugger::{Body, Event, Recordings, TensorRecord};

/// Since when a name has been non-finite, from its values in step order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Streak {
    /// The first and the last step of the non-finite values at the end.
    span: Option<(u64, u64)>,
    /// A name that was only ever infinite, such as an attention mask, has not turned bad.
    counts: bool,
}

impl Streak {
    pub fn note(&mut self, step: u64, finite: bool, has_nan: bool) {
        if has_nan && !self.counts {
            // Masked scores are infinite by design, and turn bad only with their first NaN.
            self.span = None;
        }
        self.counts |= finite || has_nan;
        match &mut self.span {
            Some((_, last)) if !finite => *last = step,
            None if !finite => self.span = Some((step, step)),
            // One bad value among a step's several makes the step bad.
            Some((_, last)) if *last == step => {}
            span => *span = None,
        }
    }

    /// Whether it has only ever been infinite.
    pub fn is_mask(&self) -> bool {
        self.span.is_some() && !self.counts
    }

    /// Whether it has been non-finite in the same way ever since `step`.
    pub fn covers(&self, step: u64) -> bool {
        self.span.is_some_and(|(first, _)| first <= step)
    }

    /// The step from which it has stayed non-finite.
    pub fn since(&self) -> Option<u64> {
        self.span.filter(|_| self.counts).map(|(first, _)| first)
    }
}

/// Follows a timeline, and reads only what is new each time it is asked.
#[derive(Default)]
pub(crate) struct Health(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    attempt: Option<u32>,
    read: HashMap<(StreamKind, u32), Position>,
    tensors: HashMap<(u32, u32, String), Streak>,
    scalars: ScalarHealth,
    /// For each rank and watchpoint, the step of its first hit.
    first_hits: HashMap<(u32, u64), u64>,
}

impl Health {
    /// The first step with a live hit, or from which some name has stayed non-finite.
    pub fn first_bad_step(&self, recordings: &Recordings) -> Result<Option<u64>> {
        Ok(self.faults(recordings)?.into_iter().flatten().min())
    }

    /// The step from which some name has stayed non-finite, and the first with a live hit.
    pub fn faults(&self, recordings: &Recordings) -> Result<[Option<u64>; 2]> {
        // Not under the lock, since a signal handler may run in the middle and ask the same.
        let mut seen = std::mem::take(&mut *self.0.lock());
        let steps = seen.faults(recordings);
        *self.0.lock() = seen;
        steps
    }
}

impl Seen {
    fn faults(&mut self, recordings: &Recordings) -> Result<[Option<u64>; 2]> {
        let spans = recordings.spans()?;
        let attempt = spans.0.last().map(|(attempt, _)| *attempt);
        if attempt != self.attempt {
            *self = Seen { attempt, ..Seen::default() };
        }
        for kind in [StreamKind::Tensor, StreamKind::WatchpointHit] {
            for rank in recordings.stream(kind).ranks()? {
                self.follow(recordings, &spans, kind, rank)?;
            }
        }
        let of_scalars = self.scalars.first_bad_step(recordings)?;
        let of_tensors = self.tensors.values().filter_map(Streak::since);
        Ok([of_tensors.chain(of_scalars).min(), self.first_hits.values().copied().min()])
    }

    /// Takes a stream's new events, other than those in its quiet stretches.
    fn follow(&mut self, recordings: &Recordings, spans: &Spans, kind: StreamKind, rank: u32) -> Result<()> {
        let mut from = self.read.get(&(kind, rank)).copied().unwrap_or_default();
        let quiet = match kind {
            StreamKind::Tensor => recordings.history.store.db.read(|view| view.quiet_stretches((rank, from)))?,
            _ => Vec::new(),
        };
        for stretch in quiet.into_iter().map(Some).chain([None]) {
            let is_loud = |position| stretch.is_none_or(|(start, _)| position < start);
            if is_loud(from) {
                for event in recordings.stream(kind).rank(rank).scan(spans.clone(), from, 0..=u64::MAX)? {
                    let event = event?;
                    if !is_loud(event.position) {
                        break;
                    }
                    from = event.position.next();
                    self.read.insert((kind, rank), from);
                    self.take(rank, event);
                }
            }
            from = stretch.map_or(from, |(_, end)| end.max(from));
        }
        self.read.insert((kind, rank), from);
        Ok(())
    }

    fn take(&mut self, rank: u32, event: Event) {
        match event.body {
            Body::Tensors(records) => records.iter().for_each(|record| self.note(record)),
            // A scalar's hit can come some steps late.
            Body::Hit(hit) if hit.is_evidence() => {
                let first = self.first_hits.entry((rank, hit.watchpoint)).or_insert(hit.step);
                *first = hit.step.min(*first);
            }
            Body::Recheck => self.first_hits.retain(|(own, _), step| (*own, *step) != (rank, event.step)),
            Body::Dismissal { watchpoint } => {
                self.first_hits.retain(|(own, id), _| *own != rank || watchpoint.is_some_and(|it| it != *id));
            }
            _ => {}
        }
    }

    fn note(&mut self, record: &TensorRecord) {
        self.tensors.entry(record.identity()).or_default().note(
            record.step,
            record.stats.is_finite(),
            record.stats.nan > 0,
        );
    }
}

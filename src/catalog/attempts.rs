//! Attempts, which of their steps make up a timeline, and the notes that hold for all of them.

use crate::Result;
use crate::format::now_ms;
use crate::format::records::{self, EventBlock};
use crate::format::tables::{ATTEMPTS, NOTES};
use crate::store::{Batch, View};

impl View<'_> {
    /// Every attempt, by id.
    pub fn attempts(self) -> Result<Vec<(u32, records::Attempt)>> {
        self.all(ATTEMPTS)
    }

    pub fn attempt_ids(self) -> Result<Vec<u32>> {
        self.keys(ATTEMPTS)
    }

    pub fn last_attempt(self) -> Result<Option<(u32, records::Attempt)>> {
        Ok(self.range(ATTEMPTS, ..).next_back().transpose()?.map(|(id, record)| (id, record.owned())))
    }

    pub fn note(self, name: &str) -> Result<Option<Vec<records::Node>>> {
        Ok(self.get(NOTES, &name.to_owned())?.map(|note| note.owned().value))
    }
}

impl Batch {
    pub fn put_attempt(&mut self, id: u32, record: &records::Attempt) {
        self.put(ATTEMPTS, &id, record);
    }

    pub fn put_note(&mut self, name: &str, value: Vec<records::Node>) {
        self.put(NOTES, &name.to_owned(), &records::Note { value });
    }
}

/// The record of an attempt that starts now.
pub(crate) fn new_attempt(resumed_from: Option<u64>, config: Vec<records::Node>) -> records::Attempt {
    records::Attempt {
        resumed_from,
        forked_from: None,
        after_crash_at: None,
        started_ms: now_ms(),
        config,
        repeated: 0,
        difference: None,
    }
}

/// A timeline: each attempt in order, with its last step that no later resume cut off.
#[derive(Clone, Debug)]
pub(crate) struct Spans(pub Vec<(u32, u64)>);

impl Spans {
    /// The timeline as it stood at the end of `attempt`, or as it stands now.
    pub fn read(view: View<'_>, attempt: Option<u32>) -> Result<Self> {
        let (mut spans, mut last) = (Vec::new(), u64::MAX);
        for row in view.range(ATTEMPTS, ..=attempt.unwrap_or(u32::MAX)).rev() {
            let (id, record) = row?;
            spans.push((id, last));
            last = record.resumed_from.as_ref().map_or(last, |step| last.min(step.to_native()));
        }
        spans.reverse();
        Ok(Spans(spans))
    }

    pub fn contains(&self, attempt: u32, step: u64) -> bool {
        self.last_step(attempt).is_some_and(|last| step <= last)
    }

    /// The same timeline, cut after `step`.
    pub fn up_to(self, step: u64) -> Self {
        Spans(self.0.into_iter().map(|(attempt, last)| (attempt, last.min(step))).collect())
    }

    /// False if none of the block's events can be on the timeline.
    pub fn may_hold(&self, block: &EventBlock) -> bool {
        (block.min_attempt..=block.max_attempt).any(|attempt| self.contains(attempt, block.min_step))
    }

    pub fn last_step(&self, attempt: u32) -> Option<u64> {
        self.0.binary_search_by_key(&attempt, |(id, _)| *id).ok().map(|index| self.0[index].1)
    }
}

//! Attempts, and which of their steps make up a timeline.

use std::time::SystemTime;

use super::Difference;
use crate::storage::records::EventBlock;
use crate::storage::tables::ATTEMPTS;
use crate::storage::{Store, View, time_from_ms};
use crate::{Result, Value};

/// One stretch of training. Each resume starts a new one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Its number, from 1.
    pub id: u32,
    /// The step that it resumed from, if it began with a resume.
    pub resumed_from: Option<u64>,
    /// The path of the run that was forked, if it began with a fork.
    pub forked_from: Option<std::path::PathBuf>,
    /// The step that the trainer before it had reached, if that one was killed or failed.
    pub after_crash_at: Option<u64>,
    /// When it began.
    pub started: SystemTime,
    /// The config that the run was opened with.
    pub config: Value,
    /// How many of the earlier attempt's values it logged again, bit for bit, before any difference.
    pub repeated: u64,
    /// The first value that it did not repeat.
    pub difference: Option<Difference>,
}

impl Attempt {
    pub(crate) fn all(store: &Store) -> Result<Vec<Attempt>> {
        let attempts = store.read(|view| view.all(ATTEMPTS))?.into_iter().map(|(id, record)| {
            Ok(Attempt {
                id,
                resumed_from: record.resumed_from,
                forked_from: record.forked_from.map(Into::into),
                after_crash_at: record.after_crash_at,
                started: time_from_ms(record.started_ms),
                config: Value::from_nodes(record.config).ok_or_else(|| store.malformed("a config is not a value"))?,
                repeated: record.repeated,
                difference: record.difference.map(Difference::from),
            })
        });
        attempts.collect()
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

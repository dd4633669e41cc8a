//! Compares the steps that a resumed attempt repeats with what was logged for them before.

use std::collections::HashMap;
use std::fmt;

use super::{History, OpenBlock};
use crate::catalog::{ScalarRow, Spans};
use crate::format::records;
use crate::store::{Store, View};
use crate::{ErrorKind, Result};

/// How many values of each scalar are compared. A resume from far back must not load them all.
const MAX_VALUES: usize = 1 << 16;

/// A value that a repeated step did not log again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// The step.
    pub step: u64,
    /// The rank that logged it.
    pub rank: u32,
    /// The scalar.
    pub name: String,
    /// What the earlier attempt logged.
    pub before: f64,
    /// What this attempt logged.
    pub now: f64,
    /// In a warning: how the two attempts' [environments](crate::Options::environment) differ.
    pub changes: Vec<String>,
}

impl From<records::Difference> for Difference {
    fn from(records::Difference { step, rank, name, before, now }: records::Difference) -> Self {
        Difference { step, rank, name, before: f64::from_bits(before), now: f64::from_bits(now), changes: Vec::new() }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = if self.rank == 0 { String::new() } else { format!(" on rank {}", self.rank) };
        write!(f, "{}{rank} at step {} was {:?} and is now {:?}", self.name, self.step, self.before, self.now)
    }
}

/// The values that were logged after the resumed step, by rank and name.
#[derive(Default)]
pub(crate) struct Expected {
    values: HashMap<u32, HashMap<String, Values>>,
    /// The attempt that they are taken from.
    pub attempt: u32,
}

#[derive(Default)]
struct Values {
    /// Each with its step.
    logged: Vec<(u64, f64)>,
    /// How many of them the new attempt has come past.
    passed: usize,
}

impl Expected {
    /// Takes them from the last attempt that went on from `step` of `attempt` and logged anything.
    pub fn after(history: &History, attempt: u32, step: u64) -> Result<Self> {
        let ids = history.read(None, |view, _| view.attempt_ids())?;
        for id in ids.into_iter().rev().take_while(|&id| id >= attempt) {
            let later = |view: View<'_>, spans: &Spans| {
                let mut rows = if spans.contains(attempt, step) { view.all_scalar_rows()? } else { Vec::new() };
                rows.retain(|row| spans.last_step(row.key.1).is_some_and(|last| last.min(row.max_step) > step));
                Ok((rows, ()))
            };
            let mut expected = history.with_scalars(Some(id), later, |spans, rows, ()| {
                let mut expected = Expected { attempt: id, ..Expected::default() };
                for row in rows {
                    match expected.add(&history.store, row, spans, step) {
                        // What cannot be read is not compared, and must not stop the resume.
                        Err(error) if error.kind() == ErrorKind::Damage => {}
                        outcome => outcome?,
                    }
                }
                Ok(expected)
            })?;
            for values in expected.values.values_mut().flat_map(HashMap::values_mut) {
                values.logged.sort_by_key(|(step, _)| *step);
            }
            if expected.values.values().flat_map(HashMap::values).any(|values| !values.logged.is_empty()) {
                return Ok(expected);
            }
        }
        Ok(Expected::default())
    }

    fn add(&mut self, store: &Store, row: ScalarRow, spans: &Spans, step: u64) -> Result<()> {
        let (names, block) = (self.values.entry(row.key.0).or_default(), OpenBlock::new(store, row)?);
        for segment in block.segments.iter().filter(|segment| !segment.gauge && segment.max_step > step) {
            let logged = &mut names.entry(segment.name.clone()).or_default().logged;
            if logged.len() < MAX_VALUES {
                let later = block.points(store, segment)?.filter(|point| point.step > step);
                logged
                    .extend(later.filter(|it| spans.contains(block.attempt(), it.step)).map(|it| (it.step, it.value)));
            }
        }
        Ok(())
    }

    /// The old value that this log call repeats. Several calls for one step pair up in order.
    pub(super) fn take(&mut self, rank: u32, name: &str, step: u64) -> Option<f64> {
        let Values { logged, passed } = self.values.get_mut(&rank)?.get_mut(name)?;
        *passed += logged[*passed..].partition_point(|(old, _)| *old < step);
        logged.get(*passed).filter(|(old, _)| *old == step).inspect(|_| *passed += 1).map(|(_, value)| *value)
    }
}

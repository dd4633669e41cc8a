//! Compares the steps that a resumed attempt repeats with what was logged for them before.

use std::collections::HashMap;
use std::fmt;

use super::Series;
use super::scalars::read::logged;
use crate::Result;
use crate::catalog::Spans;
use crate::format::records;
use crate::store::View;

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
}

impl From<records::Difference> for Difference {
    fn from(records::Difference { step, rank, name, before, now }: records::Difference) -> Self {
        Difference { step, rank, name, before: f64::from_bits(before), now: f64::from_bits(now) }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = if self.rank == 0 { String::new() } else { format!(" on rank {}", self.rank) };
        write!(f, "{}{rank} at step {} was {:?} and is now {:?}", self.name, self.step, self.before, self.now)
    }
}

/// The values that were logged after the resumed step, and how far each scalar has come again.
#[derive(Default)]
pub(crate) struct Expected(HashMap<u32, HashMap<String, (Series, usize)>>);

impl Expected {
    /// Takes them from the last attempt that went on from `step` of `attempt` and logged anything.
    pub fn after(view: View<'_>, attempt: u32, step: u64) -> Result<Self> {
        let keys = view.scalar_names()?;
        let mut expected = HashMap::<_, HashMap<_, _>>::new();
        for id in view.attempt_ids()?.into_iter().rev().take_while(|&id| id >= attempt) {
            let spans = Spans::read(view, Some(id))?;
            for (name, rank) in keys.iter().filter(|_| spans.contains(attempt, step)) {
                let mut series = logged(view, &spans, name, *rank, &(step.saturating_add(1)..=u64::MAX))?;
                if !series.gauge && !series.steps.is_empty() {
                    series.steps = series.steps.iter().copied().take(MAX_VALUES).collect();
                    series.values = series.values.iter().copied().take(MAX_VALUES).collect();
                    expected.entry(*rank).or_default().insert(name.clone(), (series, 0));
                }
            }
            if !expected.is_empty() {
                break;
            }
        }
        Ok(Expected(expected))
    }

    /// The old value that this log call repeats. Several calls for one step pair up in order.
    pub(super) fn take(&mut self, rank: u32, name: &str, step: u64) -> Option<f64> {
        let (series, next) = self.0.get_mut(&rank)?.get_mut(name)?;
        *next += series.steps[*next..].partition_point(|&old| old < step);
        (series.steps.get(*next) == Some(&step)).then(|| {
            *next += 1;
            series.values[*next - 1]
        })
    }
}

//! Judges a tensor against watchpoints. The live trainer and the replay both come here.

use super::condition::{RANGE, Rule};
use super::watchpoint::Watchpoints;
use crate::debugger::{Condition, ErrorCode, Hit, TensorRecord};
use crate::{Result, TensorView};

/// A number that the statistics do not always give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Measure {
    UpdateRatio,
    /// How many elements moved by more than the tolerance.
    Changed {
        rtol: f64,
        atol: f64,
    },
    PercentWithin {
        start: f64,
        end: f64,
    },
}

pub(crate) type Outcome = std::result::Result<f64, ErrorCode>;
pub(crate) type Measured = (Measure, Outcome);

impl Measure {
    pub fn needs_previous(self) -> bool {
        !matches!(self, Measure::PercentWithin { .. })
    }

    /// Measures the values. `previous` is only read by the measures that need it.
    pub fn of(self, current: &TensorView<'_>, previous: &TensorView<'_>) -> f64 {
        let (count, pairs) = (current.count() as f64, current.numbers().zip(previous.numbers()));
        match self {
            Measure::UpdateRatio => {
                let (moved, size) =
                    pairs.fold((0.0, 0.0), |(moved, size), (x, p)| (moved + (x - p).abs(), size + p.abs()));
                moved / count / (size / count + 1e-9)
            }
            Measure::Changed { rtol, atol } => {
                count - pairs.filter(|(x, p)| p.is_finite() && (x - p).abs() <= atol + rtol * p.abs()).count() as f64
            }
            Measure::PercentWithin { start, end } => {
                100.0 * current.numbers().filter(|x| (start..=end).contains(x)).count() as f64 / count
            }
        }
    }

    /// What the records alone say, if that is enough.
    fn of_records(self, current: &TensorRecord, previous: Option<&TensorRecord>) -> Option<Outcome> {
        let stats = &current.stats;
        if let Some((_, outcome)) = current.measured.iter().find(|(measure, _)| *measure == self) {
            return Some(*outcome);
        }
        match (self, previous) {
            (Measure::PercentWithin { start, end }, _) => {
                // Each sign's elements lie between known bounds, and count whole or not at all.
                let tiny = f64::from_bits(1);
                let classes = [
                    (stats.negative, stats.min, stats.max.min(-tiny)),
                    (stats.zero, 0.0, 0.0),
                    (stats.positive, stats.min.max(tiny), stats.max),
                ];
                let within = classes.into_iter().map(|(count, low, high)| match () {
                    () if count == 0 || high < start || end < low => Some(0),
                    () => (start <= low && high <= end).then_some(count),
                });
                Some(Ok(100.0 * within.sum::<Option<u64>>()? as f64 / stats.count as f64))
            }
            (_, Some(old)) if old.shape == current.shape => {
                (old.dtype == current.dtype && old.hash == current.hash).then_some(Ok(0.0))
            }
            _ => Some(Err(ErrorCode::NO_PREVIOUS)),
        }
    }
}

/// The hits on `record`, by watchpoint id. `measure` reads values, where nothing else will do.
pub(crate) fn judge(
    watchpoints: &Watchpoints,
    record: &TensorRecord,
    previous: Option<&TensorRecord>,
    mut measure: impl FnMut(Measure) -> Result<Outcome>,
    mut noted: impl FnMut(Measured),
) -> Result<Vec<Hit>> {
    let mut hits = Vec::new();
    for (&id, watchpoint) in watchpoints.set.iter().filter(|(_, watchpoint)| watchpoint.selects(record)) {
        let verdict = test(&watchpoint.condition, record, previous, |wanted| {
            let outcome = wanted.of_records(record, previous).map_or_else(|| measure(wanted), Ok)?;
            noted((wanted, outcome));
            Ok(outcome)
        })?;
        hits.extend(verdict.map(|outcome| Hit {
            step: record.step,
            rank: record.rank,
            name: record.name.clone(),
            slot: record.slot,
            watchpoint: id,
            value: outcome.ok(),
            error_code: outcome.err().unwrap_or_default(),
        }));
    }
    Ok(hits)
}

/// `None` if the condition does not fire.
fn test(
    condition: &Condition,
    record: &TensorRecord,
    previous: Option<&TensorRecord>,
    mut measure: impl FnMut(Measure) -> Result<Outcome>,
) -> Result<Option<Outcome>> {
    let (stats, rule) = (&record.stats, condition.kind.rule);
    let infinite = stats.pos_inf + stats.neg_inf;
    let parameter = |name| condition.get(name).unwrap_or_default();
    match rule {
        _ if stats.count == 0 => return Ok(None),
        // That takes a scalar's history.
        Rule::Spike => return Ok(None),
        Rule::NonFinite => return Ok((!stats.is_finite()).then_some(Ok((stats.nan + infinite) as f64))),
        Rule::Flagged => return Ok(record.overflowed.then_some(Ok((stats.nan + infinite) as f64))),
        Rule::Initial if record.step != 0 => return Ok(None),
        // Nothing comes before step 0, so there is no change to judge.
        _ if record.step == 0 && condition.needs_previous() => return Ok(None),
        _ => {}
    }
    if !stats.is_finite() {
        let alone = condition.needs_previous() && measure(Measure::UpdateRatio)? == Err(ErrorCode::NO_PREVIOUS);
        let causes =
            [(stats.nan > 0, ErrorCode::NAN), (infinite > 0, ErrorCode::INFINITY), (alone, ErrorCode::NO_PREVIOUS)];
        return Ok(Some(Err(ErrorCode(causes.iter().map(|(holds, code)| u8::from(*holds) * code.0).sum()))));
    }
    let Some((test, limit)) = condition.test() else {
        let (rtol, atol) = (parameter("rtol"), parameter("atol"));
        let changed = measure(Measure::Changed { rtol, atol })?;
        // Without values, a mean that moved by more than any element may still proves a change.
        let moved = previous.is_some_and(|old| {
            let least = [(stats.mean, old.stats.mean), (stats.min, old.stats.min), (stats.max, old.stats.max)];
            let largest = old.stats.max.abs().max(old.stats.min.abs());
            !old.stats.is_finite() || least.iter().any(|(x, p)| (x - p).abs() > atol + rtol * largest)
        });
        return Ok(Some(changed).filter(|changed| {
            changed.map_or_else(|code| code == ErrorCode::NO_PREVIOUS || !moved, |count| count == 0.0)
        }));
    };
    let (name, comparison) = test.rsplit_once('_').unwrap_or_default();
    let outcome = match name {
        "max" => Ok(stats.max),
        "min" => Ok(stats.min),
        "mean" => Ok(stats.mean),
        "abs_mean" => Ok(stats.abs_mean),
        "max_min" => Ok(stats.max - stats.min),
        "zero_percentage" => Ok(100.0 * stats.zero as f64 / stats.count as f64),
        "range_percentage" => measure(Measure::PercentWithin { start: parameter(RANGE[0]), end: parameter(RANGE[1]) })?,
        _ => measure(Measure::UpdateRatio)?,
    };
    let fires = |value: f64| match comparison {
        "gt" => value > limit,
        "lt" => value < limit,
        _ => value >= limit,
    };
    Ok(Some(outcome).filter(|outcome| outcome.map_or(true, fires)))
}

/// For each tensor, what was last seen of it at an earlier step.
pub(crate) struct Previous<T>(std::collections::HashMap<(u32, u32, String), Seen<T>>);

struct Seen<T> {
    step: u64,
    last: T,
    /// Whether it has ever come twice in a step.
    repeats: bool,
    earlier: Option<T>,
}

impl<T> Default for Previous<T> {
    fn default() -> Self {
        Previous(Default::default())
    }
}

impl<T> Previous<T> {
    pub fn of(&self, record: &TensorRecord) -> Option<&T> {
        let seen = self.0.get(&record.identity())?;
        if seen.step < record.step { Some(&seen.last) } else { seen.earlier.as_ref() }
    }

    pub fn forget(&mut self, record: &TensorRecord) {
        if !self.0.is_empty() {
            self.0.remove(&record.identity());
        }
    }

    /// The step before is kept for the tensor's later records in this step if `repeats` is set, or
    /// it has repeated before. Otherwise it is dropped before `last` is made, to hold only one copy.
    pub fn note(&mut self, record: &TensorRecord, repeats: bool, last: impl FnOnce() -> Result<T>) -> Result<()> {
        let old = self.0.remove(&record.identity()).filter(|old| repeats || old.repeats || old.step == record.step);
        let repeats = old.is_some();
        let earlier = old.and_then(|old| if old.step < record.step { Some(old.last) } else { old.earlier });
        self.0.insert(record.identity(), Seen { step: record.step, last: last()?, repeats, earlier });
        Ok(())
    }
}

//! Reads scalars back from their blocks.

use std::ops::RangeInclusive;

use super::Spans;
use super::health::Streak;
use super::scalar_log::append;
use crate::Result;
use crate::storage::records::{ArchivedScalarBlock, ScalarBlock};
use crate::storage::tables::SCALARS;
use crate::storage::{Batch, View};

/// One scalar's values along a timeline.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Series {
    /// The steps, ascending, each once.
    pub steps: Vec<u64>,
    /// For each step, the last value that was logged.
    pub values: Vec<f64>,
    /// Whether it was logged as a gauge, which runs are not expected to agree on.
    pub gauge: bool,
}

/// The name and rank of every scalar of any attempt, sorted.
pub(crate) fn scalar_keys(view: View<'_>) -> Result<Vec<(String, u32)>> {
    let mut keys = Vec::new();
    let mut next = view.range(SCALARS, ..).next();
    while let Some(((name, rank, ..), _)) = next.transpose()? {
        next = view.range(SCALARS, blocks_of(&name, rank).end().clone()..).next();
        keys.push((name, rank));
    }
    keys.sort();
    Ok(keys)
}

pub(super) fn blocks_of(name: &str, rank: u32) -> RangeInclusive<(String, u32, u32, u64)> {
    (name.to_owned(), rank, 0, 0)..=(name.to_owned(), rank, u32::MAX, u64::MAX)
}

/// Whether any of a scalar's values is on the timeline.
pub(crate) fn has_scalar(view: View<'_>, spans: &Spans, name: &str, rank: u32) -> Result<bool> {
    for row in view.range(SCALARS, blocks_of(name, rank)) {
        let ((_, _, attempt, _), block) = row?;
        if block.steps.iter().any(|run| spans.contains(attempt, run.first.to_native())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// How a scalar ends. Its blocks are read backwards, only as far as its last finite value.
pub(super) fn non_finite_tail(view: View<'_>, spans: &Spans, name: &str, rank: u32) -> Result<Streak> {
    let mut tail = std::collections::BTreeMap::new();
    for row in view.range(SCALARS, blocks_of(name, rank)).rev() {
        let ((_, _, attempt, _), block) = row?;
        let own: Vec<_> = points(&block).filter(|(step, _)| !block.gauge && spans.contains(attempt, *step)).collect();
        if own.into_iter().rev().any(|(step, value)| tail.entry(step).or_insert(value).is_finite()) || block.gauge {
            break;
        }
    }
    let mut streak = Streak::default();
    tail.into_iter().for_each(|(step, value)| streak.note(step, value.is_finite(), value.is_nan()));
    Ok(streak)
}

/// A scalar's values within `steps`.
pub(crate) fn series(
    view: View<'_>,
    spans: &Spans,
    name: &str,
    rank: u32,
    steps: &RangeInclusive<u64>,
) -> Result<Series> {
    let mut series = logged(view, spans, name, rank, steps)?;
    let mut kept = 0;
    for index in 0..series.steps.len() {
        kept -= usize::from(kept > 0 && series.steps[kept - 1] == series.steps[index]);
        (series.steps[kept], series.values[kept]) = (series.steps[index], series.values[index]);
        kept += 1;
    }
    series.steps.truncate(kept);
    series.values.truncate(kept);
    Ok(series)
}

/// As [`series`], but with every value that was logged for a step, in order.
pub(super) fn logged(
    view: View<'_>,
    spans: &Spans,
    name: &str,
    rank: u32,
    steps: &RangeInclusive<u64>,
) -> Result<Series> {
    let mut series = Series::default();
    for row in view.range(SCALARS, blocks_of(name, rank)) {
        let ((_, _, attempt, _), block) = row?;
        let Some(last) = spans.last_step(attempt) else { continue };
        series.gauge |= block.gauge;
        if last_step(&block) < *steps.start() {
            continue;
        }
        for (step, value) in points(&block).filter(|(step, _)| *step <= last && steps.contains(step)) {
            series.steps.push(step);
            series.values.push(value);
        }
    }
    if !series.steps.is_sorted() {
        let mut pairs: Vec<_> = series.steps.drain(..).zip(series.values.drain(..)).collect();
        pairs.sort_by_key(|(step, _)| *step);
        (series.steps, series.values) = pairs.into_iter().unzip();
    }
    Ok(series)
}

/// Stages the scalars without their values that are off the timeline, and returns how many those are.
/// With `copy`, `batch` is for another run and gets every block that has something left.
pub(crate) fn cut_scalars(view: View<'_>, spans: &Spans, copy: bool, batch: &mut Batch) -> Result<u64> {
    let mut cut = 0;
    for row in view.range(SCALARS, ..) {
        let (key, old) = row?;
        let mut new = ScalarBlock { steps: Vec::new(), values: Vec::new(), ..old.owned() };
        points(&old)
            .filter(|(step, _)| spans.contains(key.2, *step))
            .for_each(|(step, value)| append(&mut new, step, value));
        cut += (old.values.len() - new.values.len()) as u64;
        match new.values.len() {
            0 if copy => {}
            0 => batch.remove(SCALARS, &key),
            kept if copy || kept < old.values.len() => batch.put(SCALARS, &key, &new),
            _ => {}
        }
    }
    Ok(cut)
}

/// The highest step of a block.
fn last_step(block: &ArchivedScalarBlock) -> u64 {
    let ends = block.steps.iter().map(|run| {
        let strides = u64::from(run.count.to_native().saturating_sub(1));
        run.first.to_native().saturating_add(strides * u64::from(run.stride.to_native()))
    });
    ends.max().unwrap_or(0)
}

pub(super) fn points(block: &ArchivedScalarBlock) -> impl Iterator<Item = (u64, f64)> {
    let steps = block.steps.iter().flat_map(|run| {
        let (first, stride) = (run.first.to_native(), u64::from(run.stride.to_native()));
        (0..u64::from(run.count.to_native())).map(move |index| first.wrapping_add(index * stride))
    });
    steps.zip(block.values.iter().map(|value| value.to_native()))
}

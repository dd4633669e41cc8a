//! Reads scalars back from their blocks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::write::append;
use crate::catalog::Spans;
use crate::format::records::{ArchivedScalarBlock, ScalarBlock};
use crate::history::intake::History;
use crate::store::{Batch, View};
use crate::{Error, Result};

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

impl History {
    /// The names of a rank's scalars on the timeline that `attempt` left, sorted.
    pub fn scalar_names(&self, attempt: Option<u32>, rank: u32) -> Result<Vec<String>> {
        self.read(attempt, |view, spans| {
            let names = names_of(view, rank)?.into_iter();
            names
                .filter_map(|name| has_scalar(view, spans, &name, rank).map(|has| has.then_some(name)).transpose())
                .collect()
        })
    }

    /// A scalar's values within `steps`. It is an error if the rank has never logged that name.
    pub fn series(&self, attempt: Option<u32>, rank: u32, name: &str, steps: RangeInclusive<u64>) -> Result<Series> {
        self.read(attempt, |view, spans| match view.scalar_blocks(name, rank).next() {
            Some(_) => series(view, spans, name, rank, &steps),
            None => Err(Error::unknown("scalar", name, names_of(view, rank)?)),
        })
    }
}

/// The names that a rank has logged in any attempt.
fn names_of(view: View<'_>, rank: u32) -> Result<Vec<String>> {
    Ok(view.scalar_names()?.into_iter().filter(|(_, own)| *own == rank).map(|(name, _)| name).collect())
}

/// Whether any of a scalar's values is on the timeline.
fn has_scalar(view: View<'_>, spans: &Spans, name: &str, rank: u32) -> Result<bool> {
    for row in view.scalar_blocks(name, rank) {
        let (attempt, block) = row?;
        if block.steps.iter().any(|run| spans.contains(attempt, run.first.to_native())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A scalar's values from its last finite one on, by step. Its blocks are read backwards, and only that far.
pub(crate) fn non_finite_tail(view: View<'_>, spans: &Spans, name: &str, rank: u32) -> Result<BTreeMap<u64, f64>> {
    let mut tail = BTreeMap::new();
    for row in view.scalar_blocks(name, rank).rev() {
        let (attempt, block) = row?;
        let own: Vec<_> = points(&block).filter(|(step, _)| !block.gauge && spans.contains(attempt, *step)).collect();
        if own.into_iter().rev().any(|(step, value)| tail.entry(step).or_insert(value).is_finite()) || block.gauge {
            break;
        }
    }
    Ok(tail)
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
pub(crate) fn logged(
    view: View<'_>,
    spans: &Spans,
    name: &str,
    rank: u32,
    steps: &RangeInclusive<u64>,
) -> Result<Series> {
    let mut series = Series::default();
    for row in view.scalar_blocks(name, rank) {
        let (attempt, block) = row?;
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
    for row in view.all_scalar_blocks() {
        let (key, old) = row?;
        let mut new = ScalarBlock { steps: Vec::new(), values: Vec::new(), ..old.owned() };
        points(&old)
            .filter(|(step, _)| spans.contains(key.2, *step))
            .for_each(|(step, value)| append(&mut new, step, value));
        cut += (old.values.len() - new.values.len()) as u64;
        match new.values.len() {
            0 if copy => {}
            0 => batch.remove_scalars(&key),
            kept if copy || kept < old.values.len() => batch.put_scalars(&key, &new),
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

pub(crate) fn points(block: &ArchivedScalarBlock) -> impl Iterator<Item = (u64, f64)> {
    let steps = block.steps.iter().flat_map(|run| {
        let (first, stride) = (run.first.to_native(), u64::from(run.stride.to_native()));
        (0..u64::from(run.count.to_native())).map(move |index| first.wrapping_add(index * stride))
    });
    steps.zip(block.values.iter().map(|value| value.to_native()))
}

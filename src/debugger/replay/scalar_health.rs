//! Finds the step from which a logged scalar has stayed non-finite, from the counts in the blocks' directories.

use std::collections::HashMap;
use std::rc::Rc;

use super::health::Streak;
use crate::catalog::{IdKind, ScalarRow, Spans};
use crate::debugger::Recordings;
use crate::format::records::Segment;
use crate::history::{History, OpenBlock};
use crate::store::{Store, View};
use crate::{ErrorKind, Result, Warning};

/// Follows the scalars of one attempt's timeline.
#[derive(Default)]
pub(super) struct ScalarHealth {
    /// The number of the last block that was looked at.
    last_block: u64,
    /// By rank and name. It is `None` as long as every block is finite, which its row says.
    traces: Option<HashMap<(u32, String), Trace>>,
}

#[derive(Clone, Copy, Default)]
struct Trace {
    streak: Streak,
    /// The last step, and the streak before it, since only a step's last value counts.
    last: Option<(u64, Streak)>,
}

impl ScalarHealth {
    pub fn first_bad_step(&mut self, recordings: &Recordings) -> Result<Option<u64>> {
        let (history, attempt) = (&*recordings.history, recordings.attempt);
        if self.traces.is_none() {
            let (rows, last_block) = history.read(attempt, |view, spans| newer(view, spans, self.last_block))?;
            let finite = rows.iter().all(|row| !row.non_finite);
            (self.last_block, self.traces) = if finite { (last_block, None) } else { (0, Some(HashMap::new())) };
        }
        let Some(traces) = &mut self.traces else { return Ok(None) };
        let select = |view: View<'_>, spans: &Spans| newer(view, spans, self.last_block);
        let work = |spans: &Spans, rows, last_block| Ok((follow(history, spans, rows, traces)?, last_block));
        let changed;
        (changed, self.last_block) = history.with_scalars(attempt, select, work)?;
        traces.extend(changed);
        Ok(traces.values().filter_map(|trace| trace.streak.since()).min())
    }
}

/// The timeline's blocks after a number, and the number of the last. Only the last attempt gains any.
fn newer(view: View<'_>, spans: &Spans, after: u64) -> Result<(Vec<ScalarRow>, u64)> {
    let (attempt, mut rows) = (spans.0.last().filter(|_| after > 0).map_or(0, |(attempt, _)| *attempt), Vec::new());
    for rank in view.scalar_ranks()? {
        rows.extend(view.scalar_rows((rank, attempt, after + 1), None)?);
    }
    rows.retain(|row| spans.contains(row.key.1, row.min_step));
    Ok((rows, view.last_id(IdKind::ScalarBlock)?))
}

/// The traces that `rows` change. A merged block repeats values that were seen, which leaves a trace as it was.
fn follow(
    history: &History,
    spans: &Spans,
    rows: Vec<ScalarRow>,
    traces: &HashMap<(u32, String), Trace>,
) -> Result<Vec<((u32, String), Trace)>> {
    // A run with damaged history must still have a last good checkpoint, and go on removing old ones.
    let unless_damaged = |error: crate::Error| match error.kind() {
        ErrorKind::Damage => {
            history.warnings.push(Warning::SkippedScalars { cause: error });
            Ok(())
        }
        _ => Err(error),
    };
    // Backwards, each scalar's segments as far as one that surely has a finite value at a step of its own.
    let mut tails = HashMap::<(u32, String), (bool, Vec<(Rc<OpenBlock>, usize)>)>::new();
    for row in without_repeats(rows, spans).into_iter().rev() {
        let (rank, last) = (row.key.0, spans.last_step(row.key.1).unwrap_or(0));
        let block = match OpenBlock::new(&history.store, row) {
            Ok(block) => Rc::new(block),
            Err(error) => {
                unless_damaged(error)?;
                continue;
            }
        };
        for (index, it) in block.segments.iter().enumerate().rev().filter(|(_, it)| it.min_step <= last) {
            if let (whole @ false, tail) = tails.entry((rank, it.name.clone())).or_default() {
                *whole = it.gauge || (it.max_step <= last && it.count > it.infinities.saturating_add(it.nans) + 1);
                tail.push((block.clone(), index));
            }
        }
    }
    let changed = tails.into_iter().map(|(key, (whole, tail))| {
        let mut trace = traces.get(&key).filter(|_| !whole).copied().unwrap_or_default();
        for (block, index) in tail.into_iter().rev() {
            let last = spans.last_step(block.attempt()).unwrap_or(0);
            trace.take(&history.store, &block, &block.segments[index], last).or_else(unless_damaged)?;
        }
        Ok((key, trace))
    });
    changed.collect()
}

/// Leaves out each block that lies between two with its pattern, since it changes no trace.
fn without_repeats(rows: Vec<ScalarRow>, spans: &Spans) -> Vec<ScalarRow> {
    let repeats = |one: &ScalarRow, next: &ScalarRow| {
        let is_alike =
            one.pattern != 0 && (one.pattern, one.key.0, one.key.1) == (next.pattern, next.key.0, next.key.1);
        is_alike && one.max_step <= next.min_step && spans.contains(next.key.1, next.max_step)
    };
    let lies_between = |index: usize| {
        matches!(&rows[index.saturating_sub(1)..], [before, own, after, ..]
            if index > 0 && repeats(before, own) && repeats(own, after) && own.max_step < after.min_step)
    };
    let needless = Vec::from_iter((0..rows.len()).map(lies_between));
    rows.into_iter().zip(needless).filter(|(_, needless)| !needless).map(|(row, _)| row).collect()
}

impl Trace {
    fn take(&mut self, store: &Store, block: &OpenBlock, segment: &Segment, last_step: u64) -> Result<()> {
        let &Segment { count, infinities, nans, min_step, max_step, .. } = segment;
        let alike = [(infinities | nans == 0, 0.0), (infinities == count, f64::INFINITY), (nans == count, f64::NAN)];
        match alike.into_iter().find(|(all, _)| *all && max_step <= last_step) {
            _ if segment.gauge => *self = Trace::default(),
            Some((_, value)) => [min_step, max_step].into_iter().for_each(|step| self.note(step, value)),
            None => {
                let points = block.points(store, segment)?.filter(|point| point.step <= last_step);
                points.for_each(|point| self.note(point.step, point.value));
            }
        }
        Ok(())
    }

    fn note(&mut self, step: u64, value: f64) {
        match self.last {
            Some((last, before)) if last == step => self.streak = before,
            _ => self.last = Some((step, self.streak)),
        }
        self.streak.note(step, value.is_finite(), value.is_nan());
    }
}

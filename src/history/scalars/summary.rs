//! Sums scalars up from the directories of their blocks, so that the length of a run hardly matters.

use std::collections::BTreeMap;

use crate::Result;
use crate::catalog::{IdKind, Spans};
use crate::format::records::Segment;
use crate::history::intake::History;
use crate::history::own;

/// A scalar's last, lowest and highest value along a timeline.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScalarSummary {
    /// Its name.
    pub name: String,
    /// Whether it was logged as a gauge.
    pub gauge: bool,
    /// Its last step.
    pub step: u64,
    /// The value at that step.
    pub last: f64,
    /// Its lowest value. It is NaN only if all are.
    pub min: f64,
    /// Its highest value, likewise.
    pub max: f64,
}

impl History {
    /// Each of a rank's scalars, by name.
    pub fn summaries(&self, attempt: Option<u32>, rank: u32) -> Result<Vec<ScalarSummary>> {
        let joined = self.with_blocks(attempt, rank, None, |spans, rows| {
            let mut joined = BTreeMap::<String, Segment>::new();
            for row in rows.into_iter().rev().filter(|row| spans.contains(row.key.1, row.min_step)) {
                let (last, block) = (spans.last_step(row.key.1).unwrap_or(0), self.open_block(row)?);
                for it in block.segments.iter().rev().filter(|it| it.min_step <= last && !own::is_own(&it.name)) {
                    let kept = || block.points(&self.store, it).map(|all| all.filter(|point| point.step <= last));
                    let cut = (it.max_step > last).then(kept).transpose()?;
                    let cut = cut.map(|points| Segment::of(&it.name, it.gauge, &Vec::from_iter(points)));
                    match (joined.get_mut(&it.name), cut.as_ref().unwrap_or(it)) {
                        (Some(later), earlier) => prepend(earlier, later),
                        (None, only) => _ = joined.insert(it.name.clone(), only.clone()),
                    }
                }
            }
            Ok(joined)
        })?;
        let summary = |Segment { name, gauge, max_step: step, outline, .. }| {
            // A step's later value replaces its earlier one, which only the values themselves show.
            let from_values = || {
                let values = self.series(attempt, rank, &name, 0..=step)?.values.into_iter();
                Result::<_>::Ok(values.fold([f64::NAN; 3], |[min, max, _], it| [min.min(it), max.max(it), it]))
            };
            let [min, max, last] = outline.map_or_else(from_values, Ok)?;
            Ok(ScalarSummary { name, gauge, step, last, min, max })
        };
        joined.into_values().map(summary).collect()
    }

    /// The lowest step that a rank may have logged since `mark` was given out, and the next mark. The first is 0.
    pub fn logged_since(&self, rank: u32, mark: u64) -> Result<(u64, u64)> {
        self.read(None, |view, _: &Spans| {
            let mut from = if mark == 0 { 0 } else { u64::MAX };
            for row in view.scalar_range((rank, 0, 0), (rank, u32::MAX)).rev() {
                match row? {
                    row if row.key.2 > mark && mark > 0 => from = from.min(row.min_step),
                    _ => break,
                }
            }
            Ok((from, view.last_id(IdKind::ScalarBlock)?))
        })
    }
}

fn prepend(earlier: &Segment, later: &mut Segment) {
    let both = earlier.outline.zip(later.outline).filter(|_| earlier.max_step < later.min_step);
    later.outline = both.map(|([low, high, _], [min, max, last])| [min.min(low), max.max(high), last]);
    (later.min_step, later.max_step) = (later.min_step.min(earlier.min_step), later.max_step.max(earlier.max_step));
    later.gauge |= earlier.gauge;
}

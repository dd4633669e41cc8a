//! Scalars with their wall times, as the files of other tools hold them.

use super::read::points;
use super::write::{BLOCK_VALUES, append};
use crate::Result;
use crate::catalog::Spans;
use crate::format::records::ScalarBlock;
use crate::store::View;

#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub step: u64,
    pub value: f64,
    pub time_ms: u64,
}

/// Sorts by step and leaves each step's last point. Returns how many gave way to another value.
pub(crate) fn keep_last(points: &mut Vec<Point>) -> usize {
    let mut replaced = 0;
    points.sort_by_key(|point| point.step);
    points.dedup_by(|later, kept| {
        if later.step == kept.step {
            replaced += usize::from(later.value.to_bits() != kept.value.to_bits());
            *kept = *later;
        }
        later.step == kept.step
    });
    replaced
}

/// One rank's scalar along a timeline. A logged value's time is that of the flush that stored it.
pub(crate) fn timed_series(view: View<'_>, spans: &Spans, name: &str, rank: u32) -> Result<Vec<Point>> {
    let mut found = Vec::new();
    for row in view.scalar_blocks(name, rank) {
        let (attempt, block) = row?;
        for (index, (step, value)) in points(&block).enumerate().filter(|(_, (step, _))| spans.contains(attempt, *step))
        {
            let at = block.times_ms.partition_point(|time| time.0.to_native() as usize <= index);
            found.push(Point { step, value, time_ms: block.times_ms.get(at).map_or(0, |time| time.1.to_native()) });
        }
    }
    keep_last(&mut found);
    Ok(found)
}

pub(crate) fn timed_blocks(points: &[Point]) -> impl Iterator<Item = ScalarBlock> {
    points.chunks(BLOCK_VALUES).map(|points| {
        let mut block = ScalarBlock::default();
        for same_time in points.chunk_by(|one, next| one.time_ms == next.time_ms) {
            same_time.iter().for_each(|point| append(&mut block, point.step, point.value));
            block.times_ms.push((block.values.len() as u32, same_time[0].time_ms));
        }
        block
    })
}

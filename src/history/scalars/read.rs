//! Reads scalars back from their blocks.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::block::OpenBlock;
use crate::catalog::{ScalarBody, ScalarKey, ScalarRow, Spans};
use crate::format::columns::Point;
use crate::history::intake::History;
use crate::history::own;
use crate::store::View;
use crate::wait::check_interrupt;
use crate::{Error, ErrorKind, Result};

/// The directories that a handle keeps have at most this many segments, which is about 64 MB.
const CACHED_SEGMENTS: usize = 1 << 19;
/// The part that an open block holds takes as much memory as this many segments.
const SEGMENTS_FOR_A_PART: usize = 1 << 10;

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

/// Open blocks, so that reading one scalar after another opens each once. A block that is replaced has another count.
#[derive(Default)]
pub(crate) struct OpenBlocks {
    blocks: HashMap<(ScalarKey, u64), Arc<OpenBlock>>,
    weight: usize,
}

impl OpenBlocks {
    fn weight(block: &OpenBlock) -> usize {
        block.segments.len() + SEGMENTS_FOR_A_PART.min(block.row.count as usize / 4)
    }

    fn keep(&mut self, stays: impl Fn(&(ScalarKey, u64)) -> bool) {
        self.blocks.extract_if(|key, _| !stays(key)).for_each(|(_, block)| self.weight -= Self::weight(&block));
    }

    /// When it is full, it keeps what it has: the blocks are gone through in turn, so each would leave before its use.
    fn offer(&mut self, block: &Arc<OpenBlock>) {
        if self.weight < CACHED_SEGMENTS
            && self.blocks.insert((block.row.key, block.row.count), block.clone()).is_none()
        {
            self.weight += Self::weight(block);
        }
    }
}

impl History {
    /// Runs `work` on the blocks that `select` lists, and again if a merge removes one of them meanwhile.
    ///
    /// Merges take the newest blocks, so `work` should read those first.
    pub fn with_scalars<S, T>(
        &self,
        attempt: Option<u32>,
        select: impl Fn(View<'_>, &Spans) -> Result<(Vec<ScalarRow>, S)>,
        mut work: impl FnMut(&Spans, Vec<ScalarRow>, S) -> Result<T>,
    ) -> Result<T> {
        let mut tried = None;
        loop {
            let (spans, (rows, more)) = self.read(attempt, |view, spans| Ok((spans.clone(), select(view, spans)?)))?;
            let listed = Vec::from_iter(rows.iter().map(|row| (row.key, row.count)));
            match work(&spans, rows, more) {
                Err(Error::Removed { .. }) if tried.as_ref() != Some(&listed) => check_interrupt()?,
                Err(Error::Removed { .. }) => return Err(self.store.db.malformed("a block of scalars has no pack")),
                outcome => return outcome,
            }
            tried = Some(listed);
        }
    }

    /// The names of a rank's scalars on the timeline that `attempt` left, sorted.
    pub fn scalar_names(&self, attempt: Option<u32>, rank: u32) -> Result<Vec<String>> {
        self.names(attempt, rank, Spans::contains, is_users)
    }

    /// The same for the machine's load.
    pub fn machine_names(&self, attempt: Option<u32>, rank: u32) -> Result<Vec<String>> {
        self.names(attempt, rank, Spans::contains, |name| name.starts_with(own::MACHINE))
    }

    /// The name and the rank of every scalar of any attempt, sorted.
    pub fn all_scalar_names(&self) -> Result<Vec<(String, u32)>> {
        let mut all = Vec::new();
        for rank in self.read(None, |view, _| view.scalar_ranks())? {
            all.extend(self.names(None, rank, |_, _, _| true, is_users)?.into_iter().map(|name| (name, rank)));
        }
        all.sort();
        Ok(all)
    }

    /// A scalar's values within `steps`. It is an error if the rank has never logged that name.
    pub fn series(&self, attempt: Option<u32>, rank: u32, name: &str, steps: RangeInclusive<u64>) -> Result<Series> {
        let Some((mut values, gauge)) = self.collect(attempt, (rank, name), &steps, |it| (it.step, it.value))? else {
            return Err(Error::unknown("scalar", name, self.names(None, rank, |_, _, _| true, is_users)?));
        };
        if !values.is_sorted_by(|one, next| one.0 < next.0) {
            values.sort_by_key(|(step, _)| *step);
            values.dedup_by(|later, kept| (later.0 == kept.0).then(|| *kept = *later).is_some());
        }
        let (steps, values) = values.into_iter().unzip();
        Ok(Series { steps, values, gauge })
    }

    /// A scalar's values along a timeline, with the times at which they were logged.
    pub fn timed_series(&self, attempt: Option<u32>, rank: u32, name: &str) -> Result<Vec<Point>> {
        let (mut points, _) = self.collect(attempt, (rank, name), &(0..=u64::MAX), |point| point)?.unwrap_or_default();
        keep_last(&mut points);
        Ok(points)
    }

    /// The names with a value that is `wanted`, which is given the timeline, the value's attempt and its step.
    fn names(
        &self,
        attempt: Option<u32>,
        rank: u32,
        wanted: fn(&Spans, u32, u64) -> bool,
        is_listed: fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        self.with_blocks(attempt, rank, None, |spans, rows| {
            let mut names = BTreeSet::new();
            for row in rows.into_iter().rev().filter(|row| wanted(spans, row.key.1, row.min_step)) {
                let block = self.open_block(row)?;
                for segment in block.segments.iter().filter(|it| wanted(spans, block.attempt(), it.min_step)) {
                    if !names.contains(&segment.name) && is_listed(&segment.name) {
                        names.insert(segment.name.clone());
                    }
                }
            }
            Ok(names.into_iter().collect())
        })
    }

    /// A scalar's values in the order of their logging, and whether it is a gauge. `None` if no attempt has it.
    fn collect<T>(
        &self,
        attempt: Option<u32>,
        (rank, name): (u32, &str),
        steps: &RangeInclusive<u64>,
        pick: impl Fn(Point) -> T,
    ) -> Result<Option<(Vec<T>, bool)>> {
        self.with_blocks(attempt, rank, Some(name), |spans, rows| {
            let (mut values, mut gauge, mut found) = (Vec::new(), false, false);
            for row in rows.into_iter().rev() {
                let last = spans.last_step(row.key.1).map(|last| last.min(*steps.end()));
                let overlaps = |min: u64, max: u64| last.is_some_and(|last| min.max(*steps.start()) <= max.min(last));
                let needed = overlaps(row.min_step, row.max_step);
                let block = match self.open_block(row) {
                    Err(error) if error.kind() == ErrorKind::Damage && !needed => continue,
                    block => block?,
                };
                // The blocks come backwards, so each one's values are turned round, and in the end all of them.
                let start = values.len();
                for segment in block.named(name) {
                    (found, gauge) = (true, gauge || (segment.gauge && last.is_some()));
                    if overlaps(segment.min_step, segment.max_step) {
                        let points = block.points(&self.store, segment)?;
                        values.extend(points.filter(|point| overlaps(point.step, point.step)).map(&pick));
                    }
                }
                values[start..].reverse();
            }
            values.reverse();
            Ok(found.then_some((values, gauge)))
        })
    }

    pub(super) fn with_blocks<T>(
        &self,
        attempt: Option<u32>,
        rank: u32,
        name: Option<&str>,
        work: impl Fn(&Spans, Vec<ScalarRow>) -> Result<T>,
    ) -> Result<T> {
        let select = |view: View<'_>, _: &Spans| Ok((view.scalar_rows((rank, 0, 0), name)?, ()));
        self.with_scalars(attempt, select, |spans, rows, ()| {
            let listed: HashSet<_> = rows.iter().map(|row| (row.key, row.count)).collect();
            self.open_blocks.lock().keep(|key| key.0.0 != rank || listed.contains(key));
            work(spans, rows)
        })
    }

    pub(super) fn open_block(&self, row: ScalarRow) -> Result<Arc<OpenBlock>> {
        if let ScalarBody::Format1(..) = row.body {
            return OpenBlock::new(&self.store, row).map(Arc::new);
        }
        let cached = self.open_blocks.lock().blocks.get(&(row.key, row.count)).cloned();
        cached.map_or_else(
            || OpenBlock::new(&self.store, row).map(Arc::new).inspect(|it| self.open_blocks.lock().offer(it)),
            Ok,
        )
    }
}

fn is_users(name: &str) -> bool {
    !own::is_own(name)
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

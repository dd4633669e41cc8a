//! Replaces blocks of scalars: many small ones with a large one, and one that a resume has cut with what is left.

use std::collections::HashSet;

use super::block::{OpenBlock, join};
use crate::catalog::{IdKind, ScalarKey, ScalarRow, Spans};
use crate::format::columns::FULL_BLOCK_VALUES;
use crate::history::intake::History;
use crate::store::{Batch, Store};
use crate::{ErrorKind, Result};

/// How many blocks to merge at least, and how many times the largest of them the result must be.
/// So a value is written O(log n) times.
const WHILE_LOGGING: (usize, u64) = (16, 4);
/// The same for an attempt that has ended, which gets no more blocks.
const AT_THE_END: (usize, u64) = (2, 2);
/// Fewer values than this are not worth an entry at the end of an attempt.
const FEW_VALUES: u64 = 256;

#[derive(Default)]
pub(crate) struct Merging {
    /// The attempts before this one are merged for good.
    first_attempt: u32,
    /// The last block that there was at the last look.
    last_block: u64,
    /// Blocks that cannot be read. Only those after them are merged.
    damaged: HashSet<ScalarKey>,
}

impl History {
    /// Merges the stored blocks that are due. With `closing`, the present attempt counts as ended.
    pub fn merge(&self, closing: bool) -> Result<()> {
        let (state, db) = (&mut *self.merging.lock(), &self.store.db);
        let last_block = db.read(|view| view.last_id(IdKind::ScalarBlock))?;
        if last_block == state.last_block && !closing {
            return Ok(());
        }
        let (ranks, attempts) = db.read(|view| Ok((view.scalar_ranks()?, view.attempt_ids()?)))?;
        let present = attempts.last().copied().unwrap_or(0);
        for &attempt in attempts.iter().filter(|&&attempt| attempt >= state.first_attempt) {
            for &rank in &ranks {
                while merge_once(&self.store, (rank, attempt), closing || attempt < present, &mut state.damaged)? {}
            }
        }
        (state.first_attempt, state.last_block) = (present, last_block);
        Ok(())
    }
}

/// Returns whether there may be more to do.
fn merge_once(store: &Store, of: (u32, u32), ended: bool, damaged: &mut HashSet<ScalarKey>) -> Result<bool> {
    let is_open = |row: &ScalarRow| row.count < FULL_BLOCK_VALUES && !damaged.contains(&row.key);
    let mut rows = store.db.read(|view| {
        let rows = view.scalar_range((of.0, of.1, 0), of).rev();
        rows.take_while(|row| row.as_ref().map_or(true, is_open)).collect::<Result<Vec<_>>>()
    })?;
    rows.reverse();
    let Some(due) = due(&Vec::from_iter(rows.iter().map(|row| row.count)), ended) else { return Ok(false) };
    let (rows, last) = (rows.drain(due.clone()), due.len());
    let keys = Vec::from_iter(rows.as_slice().iter().map(|row| row.key));
    match rows.map(|row| OpenBlock::new(store, row)).collect::<Result<Vec<_>>>().and_then(|it| replace(store, &it, !0))
    {
        Err(error) if matches!(error.kind(), ErrorKind::Damage | ErrorKind::NotFound) => {
            Ok(damaged.insert(keys[last - 1]))
        }
        outcome => outcome.map(|()| true),
    }
}

/// Which of some consecutive blocks, given by their numbers of values, to merge now.
fn due(counts: &[u64], ended: bool) -> Option<std::ops::Range<usize>> {
    let mut totals = counts.iter().scan(0, |total, count| Some(std::mem::replace(total, *total + count) + count));
    if let Some(last) = totals.position(|total| total >= FULL_BLOCK_VALUES) {
        return Some(0..last + 1);
    }
    let ((least, growth), few) = if ended { (AT_THE_END, FEW_VALUES) } else { (WHILE_LOGGING, 0) };
    let (mut total, mut largest, mut due) = (0, 0, None);
    for (first, &count) in counts.iter().enumerate().rev() {
        (total, largest) = (total + count, largest.max(count));
        if counts.len() - first >= least && total >= (largest * growth).max(few) {
            due = Some(first..counts.len());
        }
    }
    due
}

/// Writes one block in the place of consecutive ones, without their values after `last_step`.
fn replace(store: &Store, blocks: &[OpenBlock], last_step: u64) -> Result<()> {
    let (mut batch, mut removed) = (Batch::default(), blocks);
    if let Some(block) = join(store, blocks, last_step)?
        && let Some(last) = removed.split_off_last()
    {
        batch.put_scalars(last.row.key, block, store.blobs.options().inline_limit);
    }
    removed.iter().for_each(|block| batch.remove_row(&block.row.row()));
    store.blobs.retire(&Vec::from_iter(blocks.iter().flat_map(|block| block.row.packs())), batch)
}

/// Drops the values that are off the timeline from the blocks that also have others, and returns how many those are.
///
/// A damaged block is left as it is, where `verify` can name it.
pub(crate) fn cut_scalars(store: &Store, spans: &Spans, dry_run: bool) -> Result<u64> {
    let cut_one = |row: ScalarRow, last_step: u64| {
        let (block, mut cut) = (OpenBlock::new(store, row)?, 0);
        for segment in block.segments.iter().filter(|segment| segment.max_step > last_step) {
            cut += block.points(store, segment)?.filter(|point| point.step > last_step).count() as u64;
        }
        if dry_run { Ok(cut) } else { replace(store, &[block], last_step).map(|()| cut) }
    };
    let mut cut = 0;
    for row in store.db.read(|view| view.all_scalar_rows())? {
        if let Some(last) = spans.last_step(row.key.1).filter(|last| (row.min_step..row.max_step).contains(last)) {
            match cut_one(row, last) {
                Err(error) if matches!(error.kind(), ErrorKind::Damage | ErrorKind::NotFound) => {}
                count => cut += count?,
            }
        }
    }
    Ok(cut)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_written_a_few_times_and_few_blocks_stay_open() {
        for piece in [1, 20, 5000, 70_000] {
            let (mut open, mut written, pieces) = (Vec::new(), 0, (4 * FULL_BLOCK_VALUES / piece).min(200_000));
            for _ in 0..pieces {
                open.push(piece);
                while let Some(range) = due(&open, false) {
                    let merged: u64 = open.drain(range.clone()).sum();
                    written += merged;
                    if merged < FULL_BLOCK_VALUES {
                        open.insert(range.start, merged);
                    }
                }
                assert!(open.len() <= 64, "{open:?}");
            }
            assert!(written <= 8 * pieces * piece, "pieces of {piece} were written {} times", written / pieces / piece);
        }
    }
}

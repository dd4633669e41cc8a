//! Replaces blocks of scalars: many small ones with a large one, and one that a resume has cut with what is left.

use std::collections::HashSet;

use super::block::{OpenBlock, join};
use crate::Result;
use crate::catalog::{ScalarKey, ScalarRow, Spans};
use crate::format::columns::FULL_BLOCK_VALUES;
use crate::history::merge::{due, is_unreadable};
use crate::store::{Batch, Store};

/// Returns whether there may be more to do.
pub(in crate::history) fn merge_once(
    store: &Store,
    of: (u32, u32),
    ended: bool,
    damaged: &mut HashSet<ScalarKey>,
) -> Result<bool> {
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
        Err(error) if is_unreadable(&error) => Ok(damaged.insert(keys[last - 1])),
        outcome => outcome.map(|()| true),
    }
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
                Err(error) if is_unreadable(&error) => {}
                count => cut += count?,
            }
        }
    }
    Ok(cut)
}

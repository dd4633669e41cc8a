//! Replaces blocks of media: many small ones with a large one, and one that a resume has cut with what is left.

use std::collections::HashSet;

use super::block::{FULL_BLOCK_BYTES, OpenMedia, build};
use crate::Result;
use crate::catalog::{MediaRow, ScalarKey, Spans};
use crate::format::columns::FULL_BLOCK_VALUES;
use crate::history::merge::{due, is_unreadable};
use crate::store::{Batch, Store};

/// A block has at most about this many values, however small they are.
const FULL_BLOCK_ITEMS: u64 = 4096;

/// How full a block is, on the scale of a block of scalars.
fn weight(row: &MediaRow) -> u64 {
    let by_count = row.block.count.to_native().saturating_mul(FULL_BLOCK_VALUES / FULL_BLOCK_ITEMS);
    by_count.max(row.bytes() / (FULL_BLOCK_BYTES / FULL_BLOCK_VALUES))
}

/// Returns whether there may be more to do.
pub(in crate::history) fn merge_once(
    store: &Store,
    of: (u32, u32),
    ended: bool,
    damaged: &mut HashSet<ScalarKey>,
) -> Result<bool> {
    let mut rows = store.db.read(|view| view.media_rows())?;
    rows.retain(|row| (row.key.0, row.key.1) == of);
    let closed = rows.iter().rposition(|row| weight(row) >= FULL_BLOCK_VALUES || damaged.contains(&row.key));
    let mut rows = rows.split_off(closed.map_or(0, |last| last + 1));
    let Some(due) = due(&Vec::from_iter(rows.iter().map(weight)), ended) else { return Ok(false) };
    let last = rows[due.end - 1].key;
    match replace(store, rows.drain(due).collect(), u64::MAX) {
        Err(error) if is_unreadable(&error) => Ok(damaged.insert(last)),
        outcome => outcome.map(|()| true),
    }
}

/// Writes one block in the place of consecutive ones, without their values after `last_step`.
fn replace(store: &Store, rows: Vec<MediaRow>, last_step: u64) -> Result<()> {
    let (mut batch, mut values) = (Batch::default(), Vec::new());
    let blocks = rows.into_iter().map(|row| OpenMedia::new(store, row)).collect::<Result<Vec<_>>>()?;
    for block in &blocks {
        for (index, item) in block.items.iter().enumerate().filter(|(_, item)| item.step <= last_step) {
            values.push((item.clone(), block.bytes(store, index)?));
        }
    }
    let mut removed = &blocks[..];
    if let Some(block) = build(values)
        && let Some(last) = removed.split_off_last()
    {
        batch.put_media(last.row.key, block, store.blobs.options().inline_limit);
    }
    removed.iter().for_each(|block| batch.remove_row(&block.row.row()));
    store.blobs.retire(&Vec::from_iter(blocks.iter().flat_map(|block| block.row.packs())), batch)
}

/// Drops the values that are off the timeline from the blocks that also have others. A damaged block stays as it is.
pub(crate) fn cut_media(store: &Store, spans: &Spans) -> Result<()> {
    for row in store.db.read(|view| view.media_rows())? {
        if let Some(last) = spans.last_step(row.key.1).filter(|last| (row.steps().0..row.steps().1).contains(last)) {
            replace(store, vec![row], last).or_else(|error| if is_unreadable(&error) { Ok(()) } else { Err(error) })?;
        }
    }
    Ok(())
}

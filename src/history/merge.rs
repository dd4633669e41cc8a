//! Decides when blocks of history are merged.

use std::collections::{BTreeSet, HashSet};

use super::intake::History;
use super::{media, scalars};
use crate::catalog::{IdKind, ScalarKey};
use crate::format::columns::FULL_BLOCK_VALUES;
use crate::{Error, ErrorKind, Result};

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
        let (mut ranks, attempts) =
            db.read(|view| Ok((BTreeSet::from_iter(view.scalar_ranks()?), view.attempt_ids()?)))?;
        ranks.extend(db.read(|view| view.media_rows())?.iter().map(|row| row.key.0));
        let present = attempts.last().copied().unwrap_or(0);
        for &attempt in attempts.iter().filter(|&&attempt| attempt >= state.first_attempt) {
            for &rank in &ranks {
                for merge_once in [scalars::merge::merge_once, media::merge::merge_once] {
                    while merge_once(&self.store, (rank, attempt), closing || attempt < present, &mut state.damaged)? {}
                }
            }
        }
        (state.first_attempt, state.last_block) = (present, last_block);
        Ok(())
    }
}

/// Such a block is left as it is, where `verify` can name it.
pub(super) fn is_unreadable(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Damage | ErrorKind::NotFound)
}

/// Which of some consecutive blocks, given by their numbers of values, to merge now.
pub(super) fn due(counts: &[u64], ended: bool) -> Option<std::ops::Range<usize>> {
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

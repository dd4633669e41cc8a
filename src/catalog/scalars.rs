//! The blocks of logged scalars.

use crate::Result;
use crate::format::codec::Record;
use crate::format::records::ScalarBlock;
use crate::format::tables::SCALARS;
use crate::store::{Batch, View};

/// A scalar's name and rank, an attempt, and a number that rises with each block.
pub(crate) type ScalarKey = (String, u32, u32, u64);

impl View<'_> {
    /// The name and rank of every scalar of any attempt, sorted.
    pub fn scalar_names(self) -> Result<Vec<(String, u32)>> {
        let mut keys = Vec::new();
        let mut next = self.range(SCALARS, ..).next();
        while let Some(((name, rank, ..), _)) = next.transpose()? {
            next = self.range(SCALARS, (name.clone(), rank, u32::MAX, u64::MAX)..).next();
            keys.push((name, rank));
        }
        keys.sort();
        Ok(keys)
    }

    /// One scalar's blocks in the order of their writing, each with its attempt.
    pub fn scalar_blocks(
        self,
        name: &str,
        rank: u32,
    ) -> impl DoubleEndedIterator<Item = Result<(u32, Record<ScalarBlock>)>> {
        let blocks = self.range(SCALARS, (name.to_owned(), rank, 0, 0)..=(name.to_owned(), rank, u32::MAX, u64::MAX));
        blocks.map(|row| row.map(|((_, _, attempt, _), block)| (attempt, block)))
    }

    pub fn all_scalar_blocks(self) -> impl Iterator<Item = Result<(ScalarKey, Record<ScalarBlock>)>> {
        self.range(SCALARS, ..)
    }
}

impl Batch {
    pub fn put_scalars(&mut self, key: &ScalarKey, block: &ScalarBlock) {
        self.put(SCALARS, key, block);
    }

    pub fn remove_scalars(&mut self, key: &ScalarKey) {
        self.remove(SCALARS, key);
    }
}

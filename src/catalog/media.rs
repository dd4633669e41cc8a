//! The blocks of logged text, images and the like.

use super::references::Row;
use super::scalars::ScalarKey;
use crate::Result;
use crate::format::codec::Record;
use crate::format::records::{ArchivedParts, Block};
use crate::format::tables::BLOCKS;
use crate::store::{Batch, View};

const KIND: &str = "media";

pub(crate) struct MediaRow {
    /// Its number comes from the same sequence as those of the scalars' blocks.
    pub key: ScalarKey,
    pub block: Record<Block>,
}

impl MediaRow {
    pub fn row(&self) -> Row {
        Row::Block(KIND.into(), self.key.0, self.key.1, self.key.2)
    }

    pub fn steps(&self) -> (u64, u64) {
        (self.block.min_step.to_native(), self.block.max_step.to_native())
    }

    /// The packs that hold it, and nothing else.
    pub fn packs(&self) -> Vec<u64> {
        match &self.block.parts {
            ArchivedParts::Bundled(bundle) => bundle.packs.iter().map(|pack| pack.0.to_native()).collect(),
            ArchivedParts::Inline(_) => Vec::new(),
        }
    }

    pub fn bytes(&self) -> u64 {
        match &self.block.parts {
            ArchivedParts::Bundled(bundle) => bundle.packs.iter().map(|pack| pack.1.to_native()).sum(),
            ArchivedParts::Inline(parts) => parts.iter().map(|part| part.len() as u64).sum(),
        }
    }
}

impl View<'_> {
    /// Those of every rank and attempt, each in the order of their writing.
    pub fn media_rows(self) -> Result<Vec<MediaRow>> {
        let rows = self.range(BLOCKS, (KIND.into(), 0, 0, 0)..=(KIND.into(), !0, !0, !0));
        rows.map(|row| row.map(|((_, rank, attempt, number), block)| MediaRow { key: (rank, attempt, number), block }))
            .collect()
    }
}

impl Batch {
    /// Sets a block. It goes to a pack if it has more than `inline_limit` bytes.
    pub fn put_media(&mut self, (rank, attempt, number): ScalarKey, block: Block, inline_limit: usize) {
        self.put_block((KIND.into(), rank, attempt, number), block, inline_limit);
    }
}

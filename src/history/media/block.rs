//! Builds and opens a block of media.

use crate::catalog::MediaRow;
use crate::format::codec::{self, Record, owned};
use crate::format::records::{ArchivedParts, Block, ChunkRef, MediaItem, Parts};
use crate::store::Store;
use crate::wait::check_interrupt;
use crate::{Error, Result};

/// A block of this many bytes takes no more values.
pub(super) const FULL_BLOCK_BYTES: u64 = 16 << 20;

/// `None` if there are no values.
pub(super) fn build(values: Vec<(MediaItem, Vec<u8>)>) -> Option<Block> {
    let (items, mut parts): (Vec<_>, Vec<_>) = values.into_iter().unzip();
    let (min_step, max_step) = (items.iter().map(|it| it.step).min()?, items.iter().map(|it| it.step).max()?);
    parts.insert(0, zstd::bulk::compress(&codec::encode(&items), 1).expect("compressing into memory cannot fail"));
    let (count, parts) = (items.len() as u64, Parts::Inline(parts));
    Some(Block { count, min_step, max_step, non_finite: false, pattern: 0, parts })
}

/// A block whose list has been read.
pub(super) struct OpenMedia {
    pub row: MediaRow,
    /// In the order of their logging.
    pub items: Vec<MediaItem>,
    /// The chunks of each part, if it lies in a pack.
    parts: Vec<Vec<ChunkRef>>,
}

impl OpenMedia {
    pub fn new(store: &Store, row: MediaRow) -> Result<Self> {
        let mut block = OpenMedia { row, items: Vec::new(), parts: Vec::new() };
        if let ArchivedParts::Bundled(bundle) = &block.row.block.parts {
            let contents = store.blobs.contents(&owned(bundle)).map_err(|error| block.blame(error))?;
            block.parts = contents.parts.into_iter().map(|(_, chunks)| chunks).collect();
        }
        let list = zstd::decode_all(&block.part(store, 0)?[..]).ok();
        let items = list.and_then(|bytes| Record::<Vec<MediaItem>>::new(codec::aligned(&bytes)));
        block.items = items.ok_or_else(|| block.nonsense(store))?.owned();
        Ok(block)
    }

    /// The bytes of one of its items.
    pub fn bytes(&self, store: &Store, index: usize) -> Result<Vec<u8>> {
        self.part(store, index + 1)
    }

    fn part(&self, store: &Store, part: usize) -> Result<Vec<u8>> {
        check_interrupt()?;
        match (&self.row.block.parts, self.parts.get(part)) {
            (_, Some(chunks)) => Ok(store.blobs.read_bytes(chunks).map_err(|error| self.blame(error))?.to_vec()),
            (ArchivedParts::Inline(parts), None) if part < parts.len() => Ok(parts[part].to_vec()),
            _ => Err(self.nonsense(store)),
        }
    }

    fn nonsense(&self, store: &Store) -> Error {
        self.blame(store.db.malformed("a block makes no sense"))
    }

    fn blame(&self, error: Error) -> Error {
        let (first, last) = self.row.steps();
        error.within(|| format!("the media of steps {first} to {last}"))
    }
}

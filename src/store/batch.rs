//! A set of changes that become durable together.

use std::collections::HashMap;

use super::blobs::packs::PackWriter;
use super::blobs::write::CHUNK_BYTES;
use super::index::trees::View;
use crate::format::codec::{Stored, encode, hash, salted};
use crate::format::keys::Key;
use crate::format::records::{Blob, Block, Change, ChunkRef, Hash, PackContent, Parts, Summary};
use crate::format::tables::{PACKS, Table};
use crate::{Result, threads};

/// A kind, a rank, an attempt and a number.
type BlockKey = (String, u32, u32, u64);

type SummaryChange = Box<dyn Fn(&mut Summary) + Send>;

#[derive(Default)]
pub(crate) struct Batch {
    pub(super) changes: Vec<Change>,
    /// Synced packs that the changes refer to. They are unlinked if the batch is not written.
    pub(super) packs: Vec<PackWriter>,
    /// Packs that can still be added to. They are synced and registered when the batch is written.
    pub(super) open: Vec<PackWriter>,
    /// The place of each chunk that was written for this batch, or that it reuses.
    pub(super) placed: HashMap<Hash, ChunkRef>,
    /// Blocks, each with the size above which the writer puts it in a pack.
    pub(super) blocks: Vec<(BlockKey, Block, usize)>,
    /// Chunks that the writer must store before the changes.
    pub(super) attached: Vec<(PackContent, Hash, Vec<u8>)>,
    pub(super) summary: Vec<SummaryChange>,
    bytes: usize,
}

impl Batch {
    pub fn put<K: Key, V: Stored>(&mut self, table: Table<K, V>, key: &K, value: &V) {
        self.push(Change { tree: table.id, key: key.encode(), value: Some(encode(value).to_vec()) });
    }

    pub fn remove<K: Key, V>(&mut self, table: Table<K, V>, key: &K) {
        self.push(Change { tree: table.id, key: key.encode(), value: None });
    }

    /// Puts a row of one run into this batch for another, if there is such a row.
    pub fn copy<K: Key, V: Stored>(&mut self, view: View<'_>, table: Table<K, V>, key: &K) -> Result<()> {
        let row = view.get(table, key)?;
        row.into_iter()
            .for_each(|row| self.push(Change { tree: table.id, key: key.encode(), value: Some(row.bytes().into()) }));
        Ok(())
    }

    pub(super) fn push(&mut self, change: Change) {
        self.bytes += size_of::<Change>() + change.key.len() + change.value.as_ref().map_or(0, Vec::len);
        self.changes.push(change);
    }

    /// Registers a finished pack, which must already be synced.
    pub fn add_pack(&mut self, pack: PackWriter) {
        self.put(PACKS, &pack.id, &pack.record);
        self.packs.push(pack);
    }

    /// Syncs and registers the open packs.
    pub fn seal(&mut self) -> Result<()> {
        const MAX_THREADS: usize = 4;
        if !self.open.is_empty() {
            let threads = self.open.len().min(MAX_THREADS);
            threads::spread(threads, self.open.iter(), |mut packs| (&mut packs).try_for_each(PackWriter::sync))?;
        }
        std::mem::take(&mut self.open).into_iter().for_each(|pack| self.add_pack(pack));
        Ok(())
    }

    /// Sets a row of `BLOCKS`. Parts of more than `inline_limit` bytes together go to a pack of their own.
    pub fn put_block(&mut self, key: (String, u32, u32, u64), block: Block, inline_limit: usize) {
        self.bytes += block.parts.inline_bytes();
        self.blocks.push((key, block, inline_limit));
    }

    /// The chunks of a blob that was written for this batch, or attached to it.
    pub fn chunks_of(&self, blob: &Blob) -> Vec<ChunkRef> {
        blob.rows().into_iter().map(|row| self.placed.get(&row.key).copied().unwrap_or(row)).collect()
    }

    /// Whether a chunk lies in one of this batch's own packs.
    pub fn holds(&self, chunk: &ChunkRef) -> bool {
        self.open.iter().chain(&self.packs).any(|pack| pack.id == chunk.pack)
    }

    /// Copies bytes into the batch, to be stored as the returned blob when it is written.
    pub fn attach(&mut self, content: PackContent, bytes: &[u8]) -> Blob {
        self.bytes += bytes.len();
        let chunks = bytes.chunks(CHUNK_BYTES).map(|chunk| {
            let hash = salted(hash(chunk), content);
            self.attached.push((content, hash, chunk.to_vec()));
            hash
        });
        Blob { len: bytes.len() as u64, chunks: chunks.collect() }
    }

    /// Changes what a listing shows of the run.
    pub fn summarise(&mut self, change: impl Fn(&mut Summary) + Send + 'static) {
        self.summary.push(Box::new(change));
    }

    pub fn extend(&mut self, other: Batch) {
        self.changes.extend(other.changes);
        self.packs.extend(other.packs);
        self.open.extend(other.open);
        if self.placed.is_empty() {
            self.placed = other.placed
        } else {
            self.placed.extend(other.placed)
        }
        self.blocks.extend(other.blocks);
        self.attached.extend(other.attached);
        self.summary.extend(other.summary);
        self.bytes += other.bytes;
    }

    /// Cuts plain changes into batches that each fit an entry. The summary goes with the last.
    pub fn split(mut self) -> impl Iterator<Item = Batch> {
        const PART_BYTES: usize = 16 << 20;
        let mut parts = vec![Batch::default()];
        for change in std::mem::take(&mut self.changes) {
            match parts.last_mut().filter(|part| part.bytes < PART_BYTES) {
                Some(part) => part.push(change),
                None => parts.push_mut(Batch::default()).push(change),
            }
        }
        parts.into_iter().chain([Batch { bytes: 0, ..self }])
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.attached.is_empty() && self.blocks.is_empty() && self.summary.is_empty()
    }
}

impl Parts {
    pub(super) fn inline_bytes(&self) -> usize {
        if let Parts::Inline(parts) = self { parts.iter().map(Vec::len).sum() } else { 0 }
    }
}

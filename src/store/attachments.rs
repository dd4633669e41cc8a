//! Stores the chunks and the blocks that come attached to a batch.
//!
//! A pack never changes once a row names it, and a pack for each flush would make two files a second. So chunks wait in
//! rows, as *loose* ones, until there are enough of them or a commit makes a pack anyway.

use std::collections::{HashMap, HashSet};

use super::batch::Batch;
use super::blobs::bundle::BundleWriter;
use super::index::trees::View;
use super::writer::Shared;
use crate::Result;
use crate::format::codec::{Record, aligned, owned};
use crate::format::keys::Key;
use crate::format::records::{
    ArchivedChunk, ArchivedEntry, ArchivedExtent, Block, Chunk, Extent, Hash, PackContent, Parts,
};
use crate::format::tables::{BLOCKS, CHUNKS};

const MAX_LOOSE_BYTES: usize = 4 << 20;
const MAX_REMEMBERED: usize = 1 << 16;

pub(super) struct Attachments {
    inline_limit: usize,
    /// The length of each loose chunk.
    loose: HashMap<Hash, usize>,
    /// Chunks that this process has stored lately, and need not store again.
    stored: HashSet<Hash>,
}

impl Attachments {
    /// Finds the loose chunks that a killed writer left.
    pub fn new(view: View<'_>, inline_limit: usize) -> Result<Self> {
        let mut own = Attachments { inline_limit, loose: HashMap::new(), stored: HashSet::new() };
        view.range(CHUNKS, ..).try_for_each(|row| row.map(|(key, chunk)| own.note_loose(key, Some(&chunk))))?;
        Ok(own)
    }

    pub fn has_loose(&self) -> bool {
        !self.loose.is_empty()
    }

    /// The rows and the synced packs for what is attached to `batches`. With `pack_all`, no chunk stays loose.
    pub fn store(&self, shared: &Shared, batches: [&Batch; 2], pack_all: bool) -> Result<Batch> {
        let (mut stored, mut seen) = (Batch::default(), HashSet::new());
        let attached = batches.iter().flat_map(|batch| &batch.attached);
        let new: Vec<_> = attached.filter(|(_, key, _)| !self.stored.contains(key) && seen.insert(key)).collect();
        let large = new.iter().map(|(_, _, bytes)| bytes.len()).filter(|&len| len > self.inline_limit);
        let packing = pack_all || large.chain(self.loose.values().copied()).sum::<usize>() >= MAX_LOOSE_BYTES;

        let mut put = |content, key: &Hash, bytes: &[u8]| -> Result<()> {
            let extent = match packing && bytes.len() > self.inline_limit {
                true => stored.open_pack(&shared.dir, content)?.append(bytes)?,
                false => Extent::Inline(bytes.into()),
            };
            stored.put(CHUNKS, key, &Chunk { content, planes: None, extent });
            Ok(())
        };
        for key in self.loose.keys().filter(|key| packing && !seen.contains(key)) {
            let chunk = shared.read(|view| view.get(CHUNKS, key))?.map(|chunk| chunk.owned());
            if let Some(Chunk { content, extent: Extent::Inline(bytes), .. }) = chunk {
                put(content, key, &bytes)?;
            }
        }
        new.into_iter().try_for_each(|(content, key, bytes)| put(*content, key, bytes))?;
        stored.seal()?;

        for (key, block, inline_limit) in batches.iter().flat_map(|batch| &batch.blocks) {
            match &block.parts {
                Parts::Inline(parts) if block.parts.inline_bytes() > *inline_limit => {
                    let mut bundle = BundleWriter::new(&shared.dir, &mut stored, PackContent::History);
                    parts.iter().try_for_each(|part| bundle.add_raw("", part))?;
                    let parts = Parts::Bundled(bundle.finish()?);
                    stored.put(BLOCKS, key, &Block { parts, ..*block });
                    stored.seal()?;
                }
                _ => stored.put(BLOCKS, key, block),
            }
        }
        Ok(stored)
    }

    /// Takes note of an entry that was committed.
    pub fn note(&mut self, entry: &ArchivedEntry) {
        for change in entry.changes.iter().filter(|change| change.tree == CHUNKS.id) {
            let Some(key) = Hash::read(&mut change.key.as_slice()) else { continue };
            let chunk = change.value.as_deref().and_then(|value| Record::<Chunk>::new(aligned(value)));
            if self.stored.len() >= MAX_REMEMBERED {
                self.stored.clear();
            }
            _ = if chunk.is_some() { self.stored.insert(key) } else { self.stored.remove(&key) };
            self.note_loose(key, chunk.as_deref());
        }
    }

    fn note_loose(&mut self, key: Hash, chunk: Option<&ArchivedChunk>) {
        // The chunks of a snapshot that is a row stay rows.
        match chunk.filter(|chunk| owned::<PackContent>(&chunk.content) != PackContent::Tensors).map(|it| &it.extent) {
            Some(ArchivedExtent::Inline(bytes)) if bytes.len() > self.inline_limit => {
                self.loose.insert(key, bytes.len())
            }
            _ => self.loose.remove(&key),
        };
    }
}

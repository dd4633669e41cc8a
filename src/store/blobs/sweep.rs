//! Removes the chunks and packs that nothing needs, and compacts packs that are mostly dead.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use super::BlobStore;
use super::packs::{PackReader, PackWriter};
use super::write::CHUNK_BYTES;
use crate::format::codec;
use crate::format::records::{ArchivedExtent, Blob, Chunk, Extent, Hash, PackContent};
use crate::format::tables::{CHUNKS, PACKS};
use crate::store::batch::Batch;
use crate::store::fs::dir::RunDir;
use crate::store::index::trees::View;
use crate::{Error, ErrorKind, Result};

/// What a sweep would remove. Making it changes nothing.
#[derive(Default)]
pub(crate) struct Sweep {
    chunks: Vec<Hash>,
    packs: Vec<u64>,
    /// Packs that are more than half dead.
    sparse: HashSet<u64>,
    /// The dead bytes of each pack that goes or is compacted.
    dead: Vec<(u64, u64)>,
}

impl Sweep {
    /// Plans to remove the chunks that are not `needed`, and the packs that are then `removable`
    /// hold no chunk, and are not among `packs_in_use`.
    pub fn plan(
        view: View<'_>,
        needed: impl Fn(PackContent, &Hash) -> bool,
        removable: impl Fn(PackContent) -> bool,
        packs_in_use: &HashSet<u64>,
    ) -> Result<Self> {
        let (mut sweep, mut live) = (Sweep::default(), HashMap::<u64, u64>::new());

        for row in view.range(CHUNKS, ..) {
            let (hash, chunk) = row?;
            if !needed(codec::owned(&chunk.content), &hash) {
                sweep.chunks.push(hash);
            } else if let ArchivedExtent::Packed { pack, len, .. } = chunk.extent {
                *live.entry(pack.to_native()).or_default() += len.to_native();
            }
        }
        for (id, pack) in
            view.all(PACKS)?.into_iter().filter(|(id, pack)| removable(pack.content) && !packs_in_use.contains(id))
        {
            let live = live.get(&id).copied().unwrap_or(0);
            if live == 0 {
                sweep.packs.push(id);
            } else if live < pack.len / 2 && matches!(pack.content, PackContent::Tensors | PackContent::Events) {
                sweep.sparse.insert(id);
            } else {
                continue;
            }
            sweep.dead.push((id, pack.len - live));
        }
        Ok(sweep)
    }

    /// The bytes that it would free. Of a pack in another folder only the link goes, since a fork may share the file.
    pub fn freed_bytes(&self, dir: &RunDir) -> u64 {
        self.dead.iter().filter(|(id, _)| dir.pack_target(*id) == dir.pack(*id)).map(|(_, bytes)| bytes).sum()
    }
}

impl BlobStore {
    /// Keeps a blob's chunks from being swept for as long as the result lives.
    pub fn pin(&self, blob: Blob) -> Arc<Blob> {
        let blob = Arc::new(blob);
        if self.db.is_writer() {
            let pins = &mut *self.pins.lock();
            if pins.len() == pins.capacity() {
                pins.retain(|pin| pin.strong_count() > 0);
                pins.reserve(pins.len());
            }
            pins.push(Arc::downgrade(&blob));
        }
        blob
    }

    pub fn pinned(&self) -> HashSet<Hash> {
        let blobs: Vec<_> = self.pins.lock().iter().filter_map(Weak::upgrade).collect();
        blobs.iter().flat_map(|blob| blob.chunks.iter().copied()).collect()
    }

    /// Writes `batch` with the sweep's removals, and then frees the space. The caller holds the commit lock.
    pub fn sweep(&self, sweep: &Sweep, mut batch: Batch) -> Result<()> {
        sweep.chunks.iter().for_each(|hash| batch.remove(CHUNKS, hash));
        self.retire(&sweep.packs, batch)?;
        // In an entry of its own: compaction needs room, which the removals may only now have made.
        match (!sweep.sparse.is_empty()).then(|| self.compact(sweep.sparse.clone())) {
            // One at a time, each pack makes room for the next.
            Some(Err(Error::DiskFull { .. })) => sweep.sparse.iter().try_for_each(|&id| self.compact([id].into())),
            outcome => outcome.unwrap_or(Ok(())),
        }
    }

    /// Frees some space on a disk that has none for a sweep's entry, and says whether it could.
    ///
    /// An unused `db/` goes first, since it can be rebuilt. Then goes a pack that the sweep would remove anyway, ahead
    /// of its entry. After a kill in between, the checkpoints that were to go are damaged until they are swept again.
    pub fn make_room(&self, sweep: &Sweep) -> bool {
        // Removing a link to a pack that a fork shares, or that lies on another disk, frees nothing.
        let is_own = |path: &PathBuf| path.symlink_metadata().is_ok_and(|file| file.is_file() && file.nlink() == 1);
        self.db.shared.index.read().as_ref().is_some_and(|index| index.remove_unused_files())
            || sweep
                .packs
                .iter()
                .map(|&id| self.db.dir().pack(id))
                .filter(is_own)
                .any(|path| self.db.dir().fs.remove(&path).is_ok())
    }

    /// Moves the live chunks of `packs` to new ones.
    fn compact(&self, mut packs: HashSet<u64>) -> Result<()> {
        let mut moving = self.db.read(|view| {
            let chunks = view.range(CHUNKS, ..).map(|row| {
                let (hash, chunk) = row?;
                let ArchivedExtent::Packed { pack, offset, .. } = chunk.extent else { return Ok(None) };
                Ok(packs
                    .contains(&pack.to_native())
                    .then(|| (pack.to_native(), offset.to_native(), hash, chunk.owned())))
            });
            chunks.filter_map(Result::transpose).collect::<Result<Vec<_>>>()
        })?;
        moving.sort_unstable_by_key(|(pack, offset, ..)| (*pack, *offset));

        let (mut reader, mut buffer, mut batch) = (PackReader::new(self.db.dir()), Vec::new(), Batch::default());
        let mut targets = HashMap::<PackContent, PackWriter>::new();
        for (pack, _, hash, chunk) in moving {
            let len = chunk.planes.map_or(chunk.extent.len(), |(_, len)| len.into());
            buffer.resize(len.min(CHUNK_BYTES as u64) as usize, 0);
            match reader.read_chunk(&hash, &chunk, &mut buffer) {
                // A damaged chunk stays where `verify` can name it.
                Err(error) if error.kind() == ErrorKind::Damage => _ = packs.remove(&pack),
                Err(error) => return Err(error),
                Ok(()) => {
                    if chunk.planes.is_some() {
                        buffer.truncate(chunk.extent.len() as usize);
                        reader.fill(&chunk.extent, &mut buffer)?;
                    }
                    let extent: Extent =
                        PackWriter::for_content(&mut targets, self.db.dir(), chunk.content)?.append(&buffer)?;
                    batch.put(CHUNKS, &hash, &Chunk { extent, ..chunk });
                }
            }
        }
        for target in targets.into_values() {
            target.sync()?;
            batch.add_pack(target);
        }
        self.retire(&Vec::from_iter(packs), batch)
    }

    /// A removal is journalled before the unlink. After a kill between them, the next writer unlinks.
    fn retire(&self, packs: &[u64], mut batch: Batch) -> Result<()> {
        packs.iter().for_each(|id| batch.remove(PACKS, id));
        if !batch.is_empty() {
            self.db.write(batch)?;
        }
        for id in packs {
            let _ = self.db.dir().fs.remove(&self.db.dir().pack(*id));
        }
        Ok(())
    }
}

//! One write that several processes divide. Each writes its own packs, and only the writer records them.

use std::collections::HashSet;

use super::BlobStore;
use super::packs::PackWriter;
use super::write::{CHUNK_BYTES, WritePlan, chunks_of, empty_blobs};
use crate::format::codec::hash;
use crate::format::records::{Blob, ChunkRef, Hash, Pack};
use crate::format::tables::PACKS;
use crate::store::Source;
use crate::store::batch::Batch;
use crate::store::fs::dir::RunDir;
use crate::{Result, threads};

/// What another process has written: its chunks' places, and its synced packs.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize, Default)]
pub(crate) struct Handover {
    chunks: Vec<ChunkRef>,
    packs: Vec<(u64, Pack)>,
}

impl Handover {
    pub fn packs(&self) -> impl Iterator<Item = u64> {
        self.packs.iter().map(|(id, _)| *id)
    }
}

impl BlobStore {
    /// The blobs that these sources would be stored as. Nothing is written.
    pub fn hash(&self, sources: &[(&dyn Source, usize)]) -> Result<Vec<Blob>> {
        let mut blobs = empty_blobs(sources);
        let threads = threads::for_bytes(blobs.iter().map(|blob| blob.len).sum());
        threads::spread(threads, chunks_of(sources, &mut blobs), |chunks| {
            let mut buffer = Vec::new();
            for ((source, _), offset, key) in chunks {
                buffer.resize(CHUNK_BYTES.min((source.size() - offset) as usize), 0);
                source.read(offset, &mut buffer)?;
                *key = hash(&buffer);
            }
            Ok(())
        })?;
        Ok(blobs)
    }

    /// The chunks of `blobs` that must be written: the run lacks them, or its copy does not read back right.
    ///
    /// `batch` gets the places of the others.
    pub fn lacking<'a>(&self, blobs: impl Iterator<Item = &'a Blob>, batch: &mut Batch) -> Result<HashSet<Hash>> {
        let mut lacking: HashSet<Hash> = blobs.flat_map(|blob| blob.chunks.iter().copied()).collect();
        let known = self.db.shared.known.lock();
        let held: Vec<_> = lacking.iter().filter_map(|key| known.get(key)).map(|(chunk, _)| chunk).collect();
        drop(known);
        // Those that read back right become verified.
        self.check(held)?;
        let known = self.db.shared.known.lock();
        lacking.retain(|key| {
            let whole = known.get(key).filter(|(_, verified)| *verified);
            whole.inspect(|(chunk, _)| _ = batch.placed.insert(*key, *chunk)).is_none()
        });
        Ok(lacking)
    }

    /// Writes the `assigned` chunks of sources that were hashed as `blobs`.
    pub fn write_assigned(
        &self,
        sources: &[(&dyn Source, usize)],
        mut blobs: Vec<Blob>,
        mut assigned: HashSet<Hash>,
        plan: WritePlan,
    ) -> Result<Batch> {
        let chunks = chunks_of(sources, &mut blobs).filter(|(_, _, key)| assigned.remove(*key));
        self.write_chunks(plan, chunks, |sink, ((source, width), offset, key)| {
            sink.add_hashed(source, width, offset, key)
        })
    }

    /// Gives up a batch's packs to the writer. If they are never recorded, the next writer unlinks them.
    pub fn hand_over(&self, mut batch: Batch) -> Result<Handover> {
        batch.seal()?;
        // The writer's own sync of the folder does not cover another host.
        if !batch.packs.is_empty() {
            self.db.dir().sync_dir(&self.db.dir().path(RunDir::PACKS))?;
        }
        batch.packs.iter_mut().for_each(PackWriter::keep);
        let packs = batch.packs.iter().map(|pack| (pack.id, pack.record.clone())).collect();
        Ok(Handover { chunks: batch.placed.into_values().collect(), packs })
    }

    /// Adds what another process has written to `batch`, which then answers for its packs, unless they are in another folder.
    pub fn take_over(&self, written: Handover, is_elsewhere: bool, batch: &mut Batch) -> Result<()> {
        batch.placed.extend(written.chunks.into_iter().map(|chunk| (chunk.key, chunk)));
        for (id, record) in written.packs {
            match is_elsewhere {
                true => batch.put(PACKS, &id, &record),
                false => batch.add_pack(PackWriter::adopt(self.db.dir(), id, record)?),
            }
        }
        Ok(())
    }
}

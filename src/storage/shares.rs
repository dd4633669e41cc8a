//! Several processes' shares of one write. Each writes its own packs, and only the writer records them.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::blob_write::{Sink, chunks_of, empty_blobs};
use super::codec::hash;
use super::packs::PackWriter;
use super::records::{Blob, Change, Hash, Pack};
use super::tables::CHUNKS;
use super::{Batch, CHUNK_BYTES, RunDir, Source, Store, WritePlan, threads};
use crate::Result;

/// What another process has written: its chunks' records, and its synced packs.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize, Default)]
pub(crate) struct Share {
    changes: Vec<Change>,
    packs: Vec<(u64, Pack)>,
}

impl Store {
    /// The blobs that these sources would be stored as. Nothing is written.
    pub fn hash_blobs(&self, sources: &[(&dyn Source, usize)]) -> Result<Vec<Blob>> {
        let mut blobs = empty_blobs(sources);
        let threads = threads::for_bytes(blobs.iter().map(|blob| blob.len).sum());
        threads::share(threads, chunks_of(sources, &mut blobs), |chunks| {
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
    pub fn lacking<'a>(&self, blobs: impl Iterator<Item = &'a Blob> + Clone) -> Result<HashSet<Hash>> {
        let mut lacking: HashSet<Hash> = blobs.clone().flat_map(|blob| blob.chunks.iter().copied()).collect();
        self.drop_trusted(&mut lacking);
        let listed = |view: super::View<'_>| {
            lacking.iter().try_fold(false, |any, key| Ok(any || view.get(CHUNKS, key)?.is_some()))
        };
        if self.read(listed)? {
            // Those that read back right become trusted.
            self.check_blobs(blobs, false, &|_| ())?;
            self.drop_trusted(&mut lacking);
        }
        Ok(lacking)
    }

    fn drop_trusted(&self, keys: &mut HashSet<Hash>) {
        let trusted = self.shared.trusted.lock();
        keys.retain(|key| !trusted.contains(key));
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
        let claimed = Mutex::default();
        let written = threads::share(plan.threads, chunks, |chunks| {
            let mut sink = Sink::new(self, plan, &claimed)?;
            for ((source, width), offset, key) in chunks {
                sink.add_hashed(source, width, offset, key)?;
            }
            sink.finish()
        })?;
        let mut batch = Batch::default();
        written.into_iter().for_each(|part| batch.extend(part));
        Ok(batch)
    }

    /// Gives up a batch's packs to the writer. If they are never recorded, the next writer unlinks them.
    pub fn hand_over(&self, mut batch: Batch) -> Result<Share> {
        // The writer's own sync of the folder does not cover another host.
        if !batch.packs.is_empty() {
            self.dir().sync_dir(&self.dir().path(RunDir::PACKS))?;
        }
        batch.packs.iter_mut().for_each(PackWriter::keep);
        let packs = batch.packs.iter().map(|pack| (pack.id, pack.record.clone())).collect();
        Ok(Share { changes: batch.changes, packs })
    }

    /// Adds another process's share to `batch`, which then answers for its packs.
    pub fn take_over(&self, share: Share, batch: &mut Batch) -> Result<()> {
        share.changes.into_iter().for_each(|change| batch.push(change));
        for (id, record) in share.packs {
            batch.packs.push(PackWriter::adopt(self.dir(), id, record)?);
        }
        Ok(())
    }
}

//! Reads chunks straight into their destinations, and checks every one.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use rkyv::util::AlignedVec;

use super::BlobStore;
use super::pack_reader::PackReader;
use super::place::Place;
use super::sweep::Needs;
use super::write::CHUNK_BYTES;
use crate::error::IoContext;
use crate::format::codec::{self, Record, Stored};
use crate::format::records::{Blob, ChunkRef, Extent};
use crate::format::tables::{CHUNKS, PACKS};
use crate::store::fs::seam::Open;
use crate::store::index::trees::View;
use crate::{Error, ErrorKind, Result};

impl BlobStore {
    /// Fills each destination, which is as long as its chunks. `owner` names the n-th for an error.
    pub fn read(&self, jobs: Vec<(&[ChunkRef], &mut [u8])>, owner: impl Fn(usize) -> String + Sync) -> Result<()> {
        let chunks = jobs.into_iter().enumerate().flat_map(|(index, (chunks, out))| {
            chunks.iter().zip(out.chunks_mut(CHUNK_BYTES)).map(move |(chunk, out)| (chunk, (index, out)))
        });
        // Filling the page cache can cost as much as the disk. It pays only if someone reads the same bytes again, as
        // other ranks and readers do.
        let reads_once = self.db.is_writer() && !self.db.dir().is_shared.load(Relaxed);
        self.each_chunk(chunks.collect(), |reader, (), chunk, (index, out)| {
            reader.window.may_go_direct = reads_once;
            self.read_chunk(reader, chunk, out).map_err(|error| error.within(|| owner(index)))
        })
        .map(drop)
    }

    /// Fills `out` with the bytes of `chunks` from `offset` on. The range must lie within them.
    pub fn read_range(&self, chunks: &[ChunkRef], offset: u64, mut out: &mut [u8]) -> Result<()> {
        let mut first = offset as usize % CHUNK_BYTES;
        let parts = chunks.iter().skip(offset as usize / CHUNK_BYTES).map_while(|chunk| {
            let skip = std::mem::take(&mut first);
            let part = out.split_off_mut(..out.len().min(chunk.len as usize - skip)).filter(|part| !part.is_empty())?;
            Some((chunk, (skip, part)))
        });
        self.each_chunk(parts.collect(), |reader, (), chunk, (skip, part)| {
            if part.len() == chunk.len as usize {
                return self.read_chunk(reader, chunk, part);
            }
            let mut whole = vec![0; chunk.len as usize];
            self.read_chunk(reader, chunk, &mut whole).map(|()| part.copy_from_slice(&whole[skip..][..part.len()]))
        })
        .map(drop)
    }

    pub fn read_bytes(&self, chunks: &[ChunkRef]) -> Result<AlignedVec> {
        let mut bytes = codec::zeroed(self.size_of(chunks)? as usize);
        self.read_range(chunks, 0, &mut bytes).map(|()| bytes)
    }

    /// Reads chunks that hold an archived `T`.
    pub fn read_record<T: Stored>(&self, chunks: &[ChunkRef]) -> Result<Record<T>> {
        let record = Record::new(self.read_bytes(chunks)?);
        record.ok_or_else(|| self.db.malformed("a blob is not the record that it should be"))
    }

    /// The length of a blob, from chunks that are checked before anything is allocated for them.
    pub fn size_of(&self, chunks: &[ChunkRef]) -> Result<u64> {
        let Some((last, full)) = chunks.split_last() else { return Ok(0) };
        match full.iter().all(|chunk| chunk.len as usize == CHUNK_BYTES) && last.len as usize <= CHUNK_BYTES {
            true => Ok((full.len() * CHUNK_BYTES) as u64 + u64::from(last.len)),
            false => Err(self.db.malformed("a blob's chunks have the wrong lengths")),
        }
    }

    /// Reads each chunk once, and returns those that are damaged.
    pub fn damaged<'a>(
        &self,
        chunks: impl IntoIterator<Item = &'a ChunkRef>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Vec<(ChunkRef, Error)>> {
        let mut seen = HashSet::new();
        let chunks = chunks.into_iter().filter(|chunk| seen.insert(*chunk)).map(|chunk| (chunk, ()));
        let found =
            self.each_chunk(chunks.collect(), |reader, (buffer, damaged): &mut (Vec<u8>, Vec<_>), chunk, ()| {
                let len = CHUNK_BYTES.min(chunk.len as usize);
                buffer.resize(buffer.len().max(len), 0);
                match self.read_chunk(reader, chunk, &mut buffer[..len]) {
                    Err(error) if error.kind() == ErrorKind::Damage => damaged.push((*chunk, error)),
                    Err(Error::Removed { .. }) => {}
                    other => other?,
                }
                progress(len as u64);
                Ok(())
            })?;
        Ok(found.into_iter().flat_map(|(_, damaged)| damaged).collect())
    }

    /// As [`BlobStore::damaged`], but takes on trust what this process has written or verified.
    /// The caller holds the commit lock.
    pub fn check(&self, mut chunks: Vec<ChunkRef>) -> Result<Vec<(ChunkRef, Error)>> {
        let mut known = self.db.shared.known.lock();
        known.add(chunks.iter().copied(), false);
        chunks.retain(|chunk| known.get(&chunk.key) != Some((*chunk, true)));
        drop(known);
        self.damaged(&chunks, &|_| ())
    }

    /// Lets later commits reuse these chunks, once they have read back whole. The caller holds the commit lock.
    pub fn offer(&self, chunks: Vec<ChunkRef>) {
        self.db.shared.known.lock().add(chunks.into_iter(), false);
    }

    /// Those of the offered chunks that have read back whole.
    pub fn read_back(&self, chunks: impl Iterator<Item = ChunkRef>) -> Vec<ChunkRef> {
        let known = self.db.shared.known.lock();
        chunks.filter(|chunk| known.get(&chunk.key) == Some((*chunk, true))).collect()
    }

    /// Takes another rank's word that these chunks have read back whole.
    pub fn trust(&self, chunks: &[ChunkRef]) {
        let mut known = self.db.shared.known.lock();
        chunks.iter().for_each(|chunk| known.note_read(chunk, true));
    }

    /// The needed packs that are missing or cut short, each with the length that it has.
    ///
    /// A mirror makes up for any, which only a read can check.
    pub fn short_packs(&self, needs: &Needs) -> Result<HashMap<u64, (u64, Error)>> {
        let (dir, mut short) = (self.db.dir(), HashMap::new());
        if dir.remote.is_some() {
            return Ok(short);
        }
        let packs = self.db.read(|view| {
            let held = needs.packs(view)?.into_iter().map(|id| view.holder_of(id));
            held.map(|id| id.and_then(|id| Ok((id, view.get(PACKS, &id)?)))).collect::<Result<Vec<_>>>()
        })?;
        for (id, pack) in packs.into_iter().filter_map(|(id, pack)| Some((id, pack?))) {
            let path = dir.pack(id);
            match dir.open_required(&path, Open::Read).and_then(|file| file.len().doing("read", &path)) {
                Ok(len) if len >= pack.len.to_native() => {}
                Ok(len) => _ = short.insert(id, (len, Error::damaged(path, format!("it is cut off at byte {len}")))),
                Err(error) if error.kind() == ErrorKind::Damage => _ = short.insert(id, (0, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(short)
    }

    /// Fails if something that is needed lies in a pack that is missing or cut short. No tensor is read.
    pub fn check_lengths(&self, needs: &Needs) -> Result<()> {
        let short = self.short_packs(needs)?;
        if short.is_empty() {
            return Ok(());
        }
        let mut chunks = Vec::from_iter(needs.chunks.iter().copied());
        for bundle in &needs.bundles {
            chunks.extend(self.chunks_of(bundle)?);
        }
        // They are looked up afterwards, so none is left of a pack that a live writer has just removed.
        self.db.read(|view| {
            for chunk in &chunks {
                if let Some(Place { extent: Extent::Packed { pack, offset, len }, .. }) = self.locate(view, chunk)?
                    && let Some((_, error)) = short.get(&pack).filter(|(end, _)| offset.saturating_add(len) > *end)
                {
                    return Ok(Err(error.clone()));
                }
            }
            Ok(Ok(()))
        })?
    }

    /// Whether all of a blob's chunks are listed. `gc` removes recorded values from under their records.
    pub fn holds(&self, blob: &Blob) -> Result<bool> {
        self.db.read(|view| blob.chunks.iter().try_fold(true, |all, hash| Ok(all && view.get(CHUNKS, hash)?.is_some())))
    }

    /// Keeps a format-1 run's rows for these chunks, so that they can still be read once it has been migrated.
    pub fn hold_rows<'a>(&self, view: View<'_>, blobs: impl Iterator<Item = &'a Blob>) -> Result<()> {
        for key in blobs.filter(|_| self.db.opened_format() == 1).flat_map(|blob| &blob.chunks) {
            self.held_rows.lock().extend(view.get(CHUNKS, key)?.map(|row| (*key, row)));
        }
        Ok(())
    }

    pub(super) fn read_chunk(&self, reader: &mut PackReader<'_>, chunk: &ChunkRef, out: &mut [u8]) -> Result<()> {
        self.db.check_open()?;
        // The hash vouches for the bytes, so a reader need not catch up with the journal unless they fail.
        let mut place = self.db.shared.read(|view| self.locate(view, chunk)).ok().flatten();
        let outcome = loop {
            let failure = match place.as_ref().map(|place| reader.read_chunk(place, out)) {
                Some(Ok(())) => break Ok(()),
                Some(Err(error)) => error,
                None => Error::Removed { path: self.db.root().to_owned() },
            };
            // The writer may have moved or removed the chunk since it was looked up.
            let now = self.db.read(|view| self.locate(view, chunk))?;
            if now == place {
                break Err(failure);
            }
            place = now;
        };
        if self.db.trains() {
            self.db.shared.known.lock().note_read(chunk, outcome.is_ok());
        }
        outcome
    }

    fn locate(&self, view: View<'_>, chunk: &ChunkRef) -> Result<Option<Place>> {
        view.locate(chunk, || self.held_rows.lock().get(&chunk.key).map(Record::owned))
    }
}

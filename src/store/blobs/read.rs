//! Reads blobs straight into their destinations, checking every chunk.

use std::collections::{HashMap, HashSet};

use super::BlobStore;
use super::packs::PackReader;
use super::trusted::Moment;
use super::write::CHUNK_BYTES;
use crate::error::IoContext;
use crate::format::codec::{self, Record, Stored};
use crate::format::records::{Blob, Chunk, Extent, Hash, PackContent};
use crate::format::tables::{CHUNKS, PACKS};
use crate::store::fs::seam::Open;
use crate::store::index::trees::View;
use crate::{Error, ErrorKind, Result, threads};

/// How many chunks are looked up at once. Inline ones bring their bytes along.
const LOOKUP_CHUNKS: usize = 16;

impl Blob {
    /// Each chunk's hash and length.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (&Hash, usize)> {
        let lengths = (0..self.len).step_by(CHUNK_BYTES).map(|start| CHUNK_BYTES.min((self.len - start) as usize));
        self.chunks.iter().zip(lengths)
    }
}

impl BlobStore {
    /// Fills each destination, which is as long as its blob. `owner` names the n-th for an error.
    pub fn read(&self, jobs: Vec<(&Blob, &mut [u8])>, owner: impl Fn(usize) -> String + Sync) -> Result<()> {
        for (index, (blob, _)) in jobs.iter().enumerate() {
            self.check_shape(blob).map_err(|error| error.within(|| owner(index)))?;
        }
        let threads = threads::for_bytes(jobs.iter().map(|(blob, _)| blob.len).sum());
        let chunks = jobs.into_iter().enumerate().flat_map(|(index, (blob, out))| {
            blob.chunks.iter().zip(out.chunks_mut(CHUNK_BYTES)).map(move |(hash, out)| (index, hash, out))
        });
        threads::spread(threads, chunks, |chunks| {
            let mut reader = PackReader::new(self.db.dir());
            loop {
                let mut group: Vec<_> = (&mut *chunks).take(LOOKUP_CHUNKS).collect();
                if group.is_empty() {
                    return Ok(());
                }
                let looked_up = self.db.shared.trusted.lock().now();
                let chunks = self
                    .db
                    .read(|view| group.iter().map(|(_, hash, _)| locate(view, hash)).collect::<Result<Vec<_>>>())?;
                for ((index, hash, out), chunk) in group.iter_mut().zip(chunks) {
                    self.read_located(&mut reader, hash, (looked_up, chunk), out)
                        .map_err(|error| error.within(|| owner(*index)))?;
                }
            }
        })?;
        Ok(())
    }

    /// Fills `out` with the blob's bytes from `offset` on. The range must lie within it.
    pub fn read_range(&self, blob: &Blob, offset: u64, mut out: &mut [u8]) -> Result<()> {
        self.check_shape(blob)?;
        let mut reader = PackReader::new(self.db.dir());
        let mut skip = offset as usize % CHUNK_BYTES;
        for (hash, len) in blob.pieces().skip(offset as usize / CHUNK_BYTES) {
            let Some(part) = out.split_off_mut(..out.len().min(len - skip)).filter(|part| !part.is_empty()) else {
                break;
            };
            if part.len() == len {
                self.read_chunk(&mut reader, hash, part)?;
            } else {
                let mut whole = vec![0; len];
                self.read_chunk(&mut reader, hash, &mut whole)?;
                part.copy_from_slice(&whole[skip..][..part.len()]);
            }
            skip = 0;
        }
        Ok(())
    }

    /// Reads a blob that holds an archived `T`.
    pub fn read_record<T: Stored>(&self, blob: &Blob) -> Result<Record<T>> {
        self.check_shape(blob)?;
        let mut bytes = codec::zeroed(blob.len as usize);
        self.read_range(blob, 0, &mut bytes)?;
        Record::new(bytes).ok_or_else(|| self.db.malformed("a blob is not the record that it should be"))
    }

    /// Reads the chunks of `blobs`, each once, and returns those that are damaged.
    ///
    /// Chunks that this process has written or verified are skipped unless `again` is set.
    pub fn check<'a>(
        &self,
        blobs: impl IntoIterator<Item = &'a Blob>,
        again: bool,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Vec<(Hash, Error)>> {
        let mut seen = HashSet::new();
        let mut chunks: Vec<_> =
            blobs.into_iter().flat_map(Blob::pieces).filter(|(hash, _)| seen.insert(*hash)).collect();
        if !again {
            let trusted = self.db.shared.trusted.lock();
            chunks.retain(|(hash, _)| !trusted.contains(hash));
        }
        let threads = threads::for_bytes(chunks.iter().map(|(_, len)| *len as u64).sum());
        let damaged = threads::spread(threads, chunks.into_iter(), |chunks| {
            let (mut reader, mut buffer, mut damaged) = (PackReader::new(self.db.dir()), Vec::new(), Vec::new());
            for (hash, len) in chunks {
                buffer.resize(buffer.len().max(len), 0);
                match self.read_chunk(&mut reader, hash, &mut buffer[..len]) {
                    Err(error) if error.kind() == ErrorKind::Damage => damaged.push((*hash, error)),
                    Err(Error::Removed { .. }) => {}
                    other => other?,
                }
                progress(len as u64);
            }
            Ok(damaged)
        })?;
        Ok(damaged.concat())
    }

    /// The chunks of tensors whose pack is missing or cut short. It takes only a look at each pack's length.
    pub fn lost_chunks(&self) -> Result<HashMap<Hash, Error>> {
        let (dir, mut short) = (self.db.dir(), HashMap::new());
        for (id, pack) in
            self.db.read(|view| view.all(PACKS))?.into_iter().filter(|(_, it)| it.content == PackContent::Tensors)
        {
            let path = dir.pack(id);
            match dir.open_required(&path, Open::Read).and_then(|file| file.len().doing("read", &path)) {
                Ok(len) if len >= pack.len => {}
                Ok(len) => _ = short.insert(id, (len, Error::damaged(path, format!("it is cut off at byte {len}")))),
                Err(error) if error.kind() == ErrorKind::Damage => _ = short.insert(id, (0, error)),
                Err(error) => return Err(error),
            }
        }
        // The chunks are read afterwards, so none is left of a pack that a live writer has just removed.
        self.db.read(|view| {
            let mut lost = HashMap::new();
            for row in view.range(CHUNKS, ..).take_while(|_| !short.is_empty()) {
                let (hash, chunk) = row?;
                if let Extent::Packed { pack, offset, len } = chunk.owned().extent
                    && let Some((_, error)) = short.get(&pack).filter(|(end, _)| offset.saturating_add(len) > *end)
                {
                    lost.insert(hash, error.clone());
                }
            }
            Ok(lost)
        })
    }

    /// Whether all of a blob's chunks are listed. `gc` removes recorded values from under their records.
    pub fn holds(&self, blob: &Blob) -> Result<bool> {
        self.db.read(|view| blob.chunks.iter().try_fold(true, |all, hash| Ok(all && view.get(CHUNKS, hash)?.is_some())))
    }

    /// Checks a blob's length against its chunks, before anything is allocated for it.
    pub fn check_shape(&self, blob: &Blob) -> Result<()> {
        match blob.len.div_ceil(CHUNK_BYTES as u64) == blob.chunks.len() as u64 {
            true => Ok(()),
            false => Err(self.db.malformed("a blob's length does not match its chunks")),
        }
    }

    fn read_chunk(&self, reader: &mut PackReader<'_>, hash: &Hash, out: &mut [u8]) -> Result<()> {
        let looked_up = self.db.shared.trusted.lock().now();
        self.read_located(reader, hash, (looked_up, self.db.read(|view| locate(view, hash))?), out)
    }

    fn read_located(
        &self,
        reader: &mut PackReader<'_>,
        hash: &Hash,
        (looked_up, mut chunk): (Moment, Option<Chunk>),
        out: &mut [u8],
    ) -> Result<()> {
        loop {
            let Some(place) = &chunk else { return Err(Error::Removed { path: self.db.root().to_owned() }) };
            let Err(error) = reader.read_chunk(hash, place, out) else {
                if self.db.is_writer() {
                    self.db.shared.trusted.lock().insert_unless_removed_since(looked_up, *hash);
                }
                return Ok(());
            };
            // The writer may have moved or removed the chunk since it was looked up.
            let now = self.db.read(|view| locate(view, hash))?;
            if now == chunk {
                self.db.shared.trusted.lock().distrust(hash);
                return Err(error);
            }
            chunk = now;
        }
    }
}

fn locate(view: View<'_>, hash: &Hash) -> Result<Option<Chunk>> {
    Ok(view.get(CHUNKS, hash)?.map(|chunk| chunk.owned()))
}

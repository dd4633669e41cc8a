//! Cuts bytes into chunks, and writes those that the run lacks to new packs, on several threads.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::BlobStore;
use super::buffer::PageBuffer;
use super::compression::Planes;
use super::pack_reader::PackReader;
use super::packs::PackWriter;
use super::place::Codec;
use crate::format::codec::hash;
use crate::format::records::{Blob, ChunkRef, Hash, PackContent};
use crate::store::batch::Batch;
use crate::{Error, Result, threads};

/// The unit of hashing and deduplication. It is part of the format.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
/// More writers than cores still help, since each mostly waits for the disk.
const MAX_THREADS: usize = 4;
const FULL_WRITE_BYTES: usize = 4 << 20;
/// Below this, the page cache is quicker than direct I/O.
const DIRECT_BYTES: u64 = 16 << 20;
/// A commit copies what it would borrow from older packs, if that is at most one part in so many of what it writes.
const COPY_ONE_IN: u64 = 64;

/// Bytes that are read piece by piece, from any thread: the contents of a tensor on a GPU, say.
pub trait Source: Sync {
    /// The number of bytes.
    fn size(&self) -> u64;

    /// Fills `out` with the bytes from `offset` on. The range lies within [`Source::size`].
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// For bytes that never change: a handle that keeps them alive. An asynchronous commit holds that, and makes no copy.
    fn kept(&self) -> Option<Arc<dyn Source + Send>> {
        None
    }
}

impl Source for Arc<dyn Source + Send> {
    fn size(&self) -> u64 {
        (**self).size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        (**self).read(offset, out)
    }

    fn kept(&self) -> Option<Arc<dyn Source + Send>> {
        Some(self.clone())
    }
}

impl Source for &[u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self[offset as usize..][..out.len()]);
        Ok(())
    }
}

/// How many threads write, and with how much memory.
#[derive(Clone, Copy)]
pub(crate) struct WritePlan {
    pub(crate) threads: usize,
    /// A thread writes once it has gathered this much.
    write_bytes: usize,
    largest_chunk: usize,
    direct: bool,
    compress: bool,
}

impl WritePlan {
    /// Plans for sources of these sizes: the quickest, then the one that needs least memory.
    pub fn options(sizes: impl Iterator<Item = u64>, compress: bool) -> [Self; 2] {
        let (total, largest) = sizes.fold((0, 0), |(total, largest), size| (total + size, size.max(largest)));
        let least = WritePlan {
            threads: 1,
            write_bytes: 0,
            largest_chunk: CHUNK_BYTES.min(largest as usize),
            direct: false,
            compress,
        };
        let quickest = WritePlan {
            threads: (total as usize / FULL_WRITE_BYTES).clamp(1, MAX_THREADS),
            write_bytes: FULL_WRITE_BYTES.min(total as usize),
            direct: total >= DIRECT_BYTES,
            ..least
        };
        [quickest, least]
    }

    pub fn memory(&self) -> u64 {
        (self.threads * (self.buffer_bytes() + if self.compress { 2 * self.largest_chunk } else { 0 })) as u64
    }

    fn buffer_bytes(&self) -> usize {
        self.write_bytes + self.largest_chunk + PackWriter::BLOCK_BYTES
    }
}

impl BlobStore {
    /// Stores each source, given with the size of its elements, as a blob. The blobs exist once `batch` is written.
    pub fn write(&self, sources: &[(&dyn Source, usize)], plan: WritePlan, batch: &mut Batch) -> Result<Vec<Blob>> {
        let mut blobs = empty_blobs(sources);
        batch.extend(self.write_chunks(
            plan,
            chunks_of(sources, &mut blobs),
            |sink, ((source, width), offset, hash)| sink.add(source, width, offset).map(|key| *hash = key),
        )?);
        self.copy_few_borrowed(batch).map(|()| blobs)
    }

    /// As [`BlobStore::write`], for sources so small that their chunks become rows.
    pub fn attach(&self, sources: &[(&dyn Source, usize)], batch: &mut Batch) -> Result<Vec<Blob>> {
        let blobs = sources.iter().map(|(source, _)| {
            let mut bytes = vec![0; source.size() as usize];
            source.read(0, &mut bytes).map(|()| batch.attach(PackContent::Tensors, &bytes))
        });
        blobs.collect()
    }

    /// The run's chunk with this hash, if it is known to be whole. The caller holds the commit lock.
    ///
    /// One from an earlier process is read back first.
    pub(super) fn reusable(&self, key: &Hash) -> Option<ChunkRef> {
        let (chunk, verified) = self.db.shared.known.lock().get(key)?;
        (verified || self.read_bytes(&[chunk]).is_ok()).then_some(chunk)
    }

    /// A counter or a buffer that never changes would otherwise tie every checkpoint to the first one's pack.
    fn copy_few_borrowed(&self, batch: &mut Batch) -> Result<()> {
        let (own, borrowed): (Vec<_>, Vec<_>) = batch.placed.values().partition(|chunk| batch.holds(chunk));
        let bytes = |chunks: &[&ChunkRef]| chunks.iter().map(|chunk| u64::from(chunk.len)).sum::<u64>();
        if borrowed.is_empty() || bytes(&borrowed) > (bytes(&own) / COPY_ONE_IN).min(CHUNK_BYTES as u64) {
            return Ok(());
        }
        let borrowed = Vec::from_iter(borrowed.into_iter().copied());
        let (mut reader, mut copy) = (PackReader::new(self.db.dir()), Vec::new());
        let pack = batch.open_pack(self.db.dir(), PackContent::Tensors)?;
        let mut copies = Vec::new();
        for chunk in borrowed {
            let (start, len) = (copy.len(), chunk.len as usize);
            copy.resize(start + len, 0);
            self.read_chunk(&mut reader, &chunk, &mut copy[start..])?;
            let place = (pack.id, pack.record.len + start as u64);
            copies.push((chunk.key, ChunkRef::packed(chunk.key, place, (len, len), Codec::Raw)));
        }
        pack.append(&copy).map(|_| batch.placed.extend(copies))
    }

    /// Spreads `chunks` over the plan's threads, each with a pack of its own.
    pub(super) fn write_chunks<C>(
        &self,
        plan: WritePlan,
        chunks: impl Iterator<Item = C> + Send,
        add: impl Fn(&mut Sink<'_>, C) -> Result<()> + Sync,
    ) -> Result<Batch> {
        let (claimed, mut batch) = (Mutex::default(), Batch::default());
        let written = threads::spread(plan.threads, chunks, |chunks| {
            let mut sink = Sink::new(self, plan, &claimed)?;
            for chunk in chunks {
                add(&mut sink, chunk)?;
            }
            sink.finish()
        })?;
        written.into_iter().for_each(|part| batch.extend(part));
        Ok(batch)
    }
}

/// A blob for each source, with its chunks' hashes still to be filled in.
pub(crate) fn empty_blobs(sources: &[(&dyn Source, usize)]) -> Vec<Blob> {
    let blob = |len: u64| Blob { len, chunks: vec![Hash::default(); len.div_ceil(CHUNK_BYTES as u64) as usize] };
    sources.iter().map(|(source, _)| blob(source.size())).collect()
}

/// Each chunk's source, offset and hash.
pub(crate) fn chunks_of<'a, S: Copy + Send + Sync>(
    sources: &'a [S],
    blobs: &'a mut [Blob],
) -> impl Iterator<Item = (S, u64, &'a mut Hash)> + Send {
    sources.iter().zip(blobs).flat_map(|(source, blob)| {
        (0..).step_by(CHUNK_BYTES).zip(&mut blob.chunks).map(move |(offset, hash)| (*source, offset, hash))
    })
}

/// One thread's pack, and the bytes on their way to it.
pub(crate) struct Sink<'a> {
    store: &'a BlobStore,
    plan: WritePlan,
    /// The chunks that some thread of this write has dealt with.
    claimed: &'a Mutex<HashSet<Hash>>,
    buffer: PageBuffer,
    filled: usize,
    pack: Option<PackWriter>,
    planes: Option<Planes>,
    batch: Batch,
}

impl<'a> Sink<'a> {
    pub fn new(store: &'a BlobStore, plan: WritePlan, claimed: &'a Mutex<HashSet<Hash>>) -> Result<Self> {
        Ok(Sink {
            store,
            plan,
            claimed,
            buffer: PageBuffer::new(plan.buffer_bytes(), store.db.root())?,
            filled: 0,
            pack: None,
            planes: plan.compress.then(Planes::default),
            batch: Batch::default(),
        })
    }

    fn add(&mut self, source: &dyn Source, width: usize, offset: u64) -> Result<Hash> {
        let len = CHUNK_BYTES.min((source.size() - offset) as usize);
        let bytes = &mut self.buffer[self.filled..][..len];
        // The copy is hashed, not the source, so the two agree even if the source is changing.
        source.read(offset, bytes)?;
        let key = hash(bytes);
        if self.claimed.lock().insert(key) {
            match self.store.reusable(&key) {
                Some(chunk) => _ = self.batch.placed.insert(key, chunk),
                None => self.place(&key, width, len)?,
            }
        }
        Ok(key)
    }

    /// Adds a chunk that is known to be lacking, and was hashed as `key` earlier.
    pub fn add_hashed(&mut self, source: &dyn Source, width: usize, offset: u64, key: &Hash) -> Result<()> {
        let len = CHUNK_BYTES.min((source.size() - offset) as usize);
        let bytes = &mut self.buffer[self.filled..][..len];
        source.read(offset, bytes)?;
        if hash(bytes) != *key {
            return Err(Error::Invalid("a tensor changed during the commit; leave the state alone until then".into()));
        }
        self.place(key, width, len)
    }

    /// Adds the chunk that lies at the end of the buffer to the pack.
    fn place(&mut self, key: &Hash, width: usize, len: usize) -> Result<()> {
        let bytes = &mut self.buffer[self.filled..][..len];
        let width = width.min(8);
        let compressed = self
            .planes
            .as_mut()
            .filter(|_| len > PackWriter::BLOCK_BYTES)
            .and_then(|planes| planes.compress(bytes, width));
        let pack = match &mut self.pack {
            Some(pack) => pack,
            none => {
                let pack = none.insert(PackWriter::create(self.store.db.dir(), PackContent::Tensors)?);
                if self.plan.direct {
                    pack.go_direct();
                }
                pack
            }
        };
        let (stored, codec) = compressed.map_or((len, Codec::Raw), |stored| (stored, Codec::Planes(width as u8)));
        let place = (pack.id, pack.record.len + self.filled as u64);
        self.batch.placed.insert(*key, ChunkRef::packed(*key, place, (len, stored), codec));
        self.filled += stored;
        if self.filled >= self.plan.write_bytes {
            let whole_blocks = self.filled - self.filled % PackWriter::BLOCK_BYTES;
            pack.append(&self.buffer[..whole_blocks])?;
            self.buffer.copy_within(whole_blocks..self.filled, 0);
            self.filled -= whole_blocks;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Batch> {
        if let Some(mut pack) = self.pack {
            pack.append(&self.buffer[..self.filled])?;
            self.batch.open.push(pack);
        }
        Ok(self.batch)
    }
}

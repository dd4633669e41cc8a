//! Cuts bytes into chunks, and writes those that the run lacks to new packs, on several threads.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::BlobStore;
use super::buffer::PageBuffer;
use super::compression::Planes;
use super::packs::{PackReader, PackWriter};
use crate::format::codec::hash;
use crate::format::records::{Blob, Chunk, Extent, Hash, PackContent};
use crate::format::tables::CHUNKS;
use crate::store::batch::Batch;
use crate::{Error, Result, threads};

/// The unit of hashing and deduplication. It is part of the format.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;
/// More writers than cores still help, since each mostly waits for the disk.
const MAX_THREADS: usize = 4;
const FULL_WRITE_BYTES: usize = 4 << 20;
/// Below this, the page cache is quicker than direct I/O.
const DIRECT_BYTES: u64 = 16 << 20;
/// Inline chunks beyond this go ahead in entries of their own, unseen until something names them.
const MAX_INLINE_BYTES: usize = 2 << 20;

/// Bytes that are read piece by piece, from any thread: the contents of a tensor on a GPU, say.
pub trait Source: Sync {
    /// The number of bytes.
    fn size(&self) -> u64;

    /// Fills `out` with the bytes from `offset` on. The range lies within [`Source::size`].
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()>;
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
        Ok(blobs)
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
    reader: PackReader<'a>,
    planes: Option<Planes>,
    packed: Batch,
    inline: Batch,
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
            reader: PackReader::new(store.db.dir()),
            planes: plan.compress.then(Planes::default),
            packed: Batch::default(),
            inline: Batch::default(),
        })
    }

    fn add(&mut self, source: &dyn Source, width: usize, offset: u64) -> Result<Hash> {
        let len = CHUNK_BYTES.min((source.size() - offset) as usize);
        let bytes = &mut self.buffer[self.filled..][..len];
        // The copy is hashed, not the source, so the two agree even if the source is changing.
        source.read(offset, bytes)?;
        let mut key = hash(bytes);
        if self.store.db.shared.trusted.lock().contains(&key) || !self.claimed.lock().insert(key) {
            return Ok(key);
        }
        // A chunk from an earlier process is reused only if it reads back right.
        if let Some(chunk) = self.store.db.read(|view| view.get(CHUNKS, &key))? {
            if self.reader.read_chunk(&key, &chunk.owned(), bytes).is_ok() {
                self.store.db.shared.trusted.lock().insert(key);
                return Ok(key);
            }
            source.read(offset, bytes)?;
            key = hash(bytes);
        }
        self.place(&key, width, len).map(|()| key)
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

    /// Stores the chunk that lies at the end of the buffer.
    fn place(&mut self, key: &Hash, width: usize, len: usize) -> Result<()> {
        let bytes = &mut self.buffer[self.filled..][..len];
        let width = width.min(8);
        let compressed = self
            .planes
            .as_mut()
            .filter(|_| len > PackWriter::BLOCK_BYTES)
            .and_then(|planes| planes.compress(bytes, width));
        let (planes, len) = compressed.map_or((None, len), |stored| (Some((width as u8, len as u32)), stored));
        if len <= self.store.options().inline_limit {
            self.inline.put(
                CHUNKS,
                key,
                &Chunk { content: PackContent::Tensors, planes, extent: Extent::Inline(bytes[..len].to_vec()) },
            );
            if self.inline.bytes() >= MAX_INLINE_BYTES && self.store.db.is_writer() {
                self.store.db.write(std::mem::take(&mut self.inline))?;
            }
        } else {
            self.keep(key, planes, len)?;
        }
        Ok(())
    }

    /// Adds the chunk that lies at the end of the buffer to the pack.
    fn keep(&mut self, key: &Hash, planes: Option<(u8, u32)>, len: usize) -> Result<()> {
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
        let extent = Extent::Packed { pack: pack.id, offset: pack.record.len + self.filled as u64, len: len as u64 };
        self.packed.put(CHUNKS, key, &Chunk { content: PackContent::Tensors, planes, extent });
        self.filled += len;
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
            pack.sync()?;
            self.packed.add_pack(pack);
        }
        self.packed.extend(self.inline);
        Ok(self.packed)
    }
}

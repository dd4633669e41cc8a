//! Bundles: the bulk data of one row, as named parts and as lists of further chunks.

use std::collections::{BTreeMap, HashSet};

use super::BlobStore;
use super::packs::PackWriter;
use super::place::Codec;
use super::write::CHUNK_BYTES;
use crate::Result;
use crate::format::codec::{Stored, encode, hash};
use crate::format::records::{Bundle, ChunkRef, Contents, PackContent};
use crate::store::batch::Batch;
use crate::store::fs::dir::RunDir;

/// How many chunks a piece of a list has. A checkpoint in which one of them changes writes that piece again.
const LIST_CHUNKS: usize = 256;

/// Appends a bundle to an open pack of a batch.
pub(crate) struct BundleWriter<'a> {
    dir: &'a RunDir,
    batch: &'a mut Batch,
    content: PackContent,
    /// Set if it may use the chunks of earlier bundles for its own parts.
    store: Option<&'a BlobStore>,
    contents: Contents,
    list: Vec<ChunkRef>,
    /// The pack, the offset and the length of all that it needs.
    needed: HashSet<(u64, u64, u32)>,
    /// What is still to be appended to the pack.
    buffer: Vec<u8>,
    compressor: Option<zstd::bulk::Compressor<'static>>,
}

impl<'a> BundleWriter<'a> {
    pub fn new(dir: &'a RunDir, batch: &'a mut Batch, content: PackContent) -> Self {
        let (contents, list, needed, buffer) = Default::default();
        BundleWriter { dir, batch, content, store: None, contents, list, needed, buffer, compressor: None }
    }

    /// Lets it reuse the parts that the run has already. The caller holds the commit lock.
    pub fn sharing(self, store: Option<&'a BlobStore>) -> Self {
        BundleWriter { store, ..self }
    }

    /// Adds a part whose bytes are compressed already.
    pub fn add_raw(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let chunks = self.write(bytes, false)?;
        self.contents.parts.push((name.into(), chunks));
        Ok(())
    }

    pub fn add<T: Stored>(&mut self, name: &str, record: &T) -> Result<()> {
        let chunks = self.write(&encode(record), true)?;
        self.contents.parts.push((name.into(), chunks));
        Ok(())
    }

    /// Adds a list as parts of `piece_len` items.
    pub fn add_list<T>(&mut self, name: &str, piece_len: usize, items: impl Iterator<Item = T>) -> Result<()>
    where
        Vec<T>: Stored,
    {
        let mut items = items.peekable();
        while items.peek().is_some() {
            self.add(name, &Vec::from_iter(items.by_ref().take(piece_len)))?;
        }
        Ok(())
    }

    /// Adds a chunk that lies in a pack to those that the bundle keeps alive.
    pub fn keep(&mut self, chunk: ChunkRef) -> Result<()> {
        self.needed.insert((chunk.pack, chunk.offset, chunk.stored));
        self.list.push(chunk);
        if self.list.len() == LIST_CHUNKS { self.end_list() } else { Ok(()) }
    }

    /// Stores bytes as chunks that the bundle needs.
    pub fn write(&mut self, bytes: &[u8], compress: bool) -> Result<Vec<ChunkRef>> {
        let chunks = bytes.chunks(CHUNK_BYTES).map(|bytes| self.place(bytes, compress)).collect::<Result<Vec<_>>>()?;
        self.needed.extend(chunks.iter().map(|chunk| (chunk.pack, chunk.offset, chunk.stored)));
        Ok(chunks)
    }

    pub fn finish(mut self) -> Result<Bundle> {
        if !self.list.is_empty() {
            self.end_list()?;
        }
        let contents = self.write(&encode(&self.contents), true)?;
        self.flush()?;
        let mut packs = BTreeMap::<u64, u64>::new();
        self.needed.into_iter().for_each(|(pack, _, len)| *packs.entry(pack).or_default() += u64::from(len));
        Ok(Bundle { packs: packs.into_iter().collect(), contents })
    }

    fn end_list(&mut self) -> Result<()> {
        let list = self.write(&encode(&self.list), true)?;
        self.contents.lists.push(list);
        self.list.clear();
        Ok(())
    }

    fn place(&mut self, bytes: &[u8], compress: bool) -> Result<ChunkRef> {
        let key = hash(bytes);
        let chunk = match self.store.and_then(|store| store.reusable(&key)) {
            Some(chunk) => chunk,
            None => {
                if compress && self.compressor.is_none() {
                    self.compressor = zstd::bulk::Compressor::new(1).ok();
                }
                let packed = self.compressor.as_mut().filter(|_| compress).and_then(|it| it.compress(bytes).ok());
                let packed = packed.filter(|packed| packed.len() < bytes.len());
                let (stored, codec) = packed.as_deref().map_or((bytes, Codec::Raw), |packed| (packed, Codec::Zstd));
                let pack = self.batch.open_pack(self.dir, self.content)?;
                let place = (pack.id, pack.record.len + self.buffer.len() as u64);
                self.buffer.extend(stored);
                ChunkRef::packed(key, place, (bytes.len(), stored.len()), codec)
            }
        };
        if self.buffer.len() >= CHUNK_BYTES {
            self.flush()?;
        }
        // Other packs have other lifetimes, so a checkpoint never borrows from them.
        if self.content == PackContent::Tensors {
            self.batch.placed.entry(key).or_insert(chunk);
        }
        Ok(chunk)
    }

    fn flush(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.batch.open_pack(self.dir, self.content)?.append(&std::mem::take(&mut self.buffer))?;
        }
        Ok(())
    }
}

impl Batch {
    /// The last open pack of this content, which is created if there is none.
    pub(in crate::store) fn open_pack(&mut self, dir: &RunDir, content: PackContent) -> Result<&mut PackWriter> {
        Ok(match self.open.iter().rposition(|pack| pack.record.content == content) {
            Some(index) => &mut self.open[index],
            None => self.open.push_mut(PackWriter::create(dir, content)?),
        })
    }
}

impl Contents {
    /// The chunks of its parts and of its lists themselves.
    pub(crate) fn own_chunks(&self) -> impl Iterator<Item = &ChunkRef> {
        self.parts.iter().map(|(_, chunks)| chunks).chain(&self.lists).flatten()
    }
}

impl BlobStore {
    pub fn contents(&self, bundle: &Bundle) -> Result<Contents> {
        Ok(self.read_record::<Contents>(&bundle.contents)?.owned())
    }

    /// Joins the pieces of a list. One that the bundle does not have is empty.
    pub fn read_list<T>(&self, contents: &Contents, name: &str) -> Result<Vec<T>>
    where
        Vec<T>: Stored,
    {
        self.join(contents.parts.iter().filter(|(own, _)| own == name).map(|(_, chunks)| chunks))
    }

    /// The chunks that were given to [`BundleWriter::keep`], in order.
    pub fn kept(&self, contents: &Contents) -> Result<Vec<ChunkRef>> {
        self.join(contents.lists.iter())
    }

    /// Every chunk that a bundle needs.
    pub fn chunks_of(&self, bundle: &Bundle) -> Result<Vec<ChunkRef>> {
        let contents = self.contents(bundle)?;
        let mut chunks = self.kept(&contents)?;
        chunks.extend(contents.own_chunks().chain(&bundle.contents));
        Ok(chunks)
    }

    fn join<'a, T>(&self, mut pieces: impl Iterator<Item = &'a Vec<ChunkRef>>) -> Result<Vec<T>>
    where
        Vec<T>: Stored,
    {
        pieces.try_fold(Vec::new(), |mut items, piece| {
            items.extend(self.read_record::<Vec<T>>(piece)?.owned());
            Ok(items)
        })
    }
}

//! From a reference to a chunk to the place where its bytes are now.

use super::write::CHUNK_BYTES;
use crate::format::codec::{Record, salted};
use crate::format::records::{ArchivedMoved, Blob, Chunk, ChunkRef, Extent, Hash};
use crate::format::tables::{CHUNKS, MOVES, PACKS};
use crate::store::index::trees::View;
use crate::{Error, Result};

/// How a chunk's bytes are stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Codec {
    Raw,
    Zstd,
    /// By the byte planes of elements of this size.
    Planes(u8),
}

const CODECS: [(Codec, [u8; 8]); 6] = [
    (Codec::Raw, *b"raw\0\0\0\0\0"),
    (Codec::Zstd, *b"zstd\0\0\0\0"),
    (Codec::Planes(1), *b"planes1\0"),
    (Codec::Planes(2), *b"planes2\0"),
    (Codec::Planes(4), *b"planes4\0"),
    (Codec::Planes(8), *b"planes8\0"),
];
/// Stands in for the codec of a chunk whose place is in a row of `CHUNKS`. It is never stored.
const ROW: [u8; 8] = [0; 8];

impl Codec {
    fn named(name: [u8; 8]) -> Result<Self> {
        let text = |name: &[u8]| String::from_utf8_lossy(name).trim_end_matches('\0').to_owned();
        let found = CODECS.iter().find(|(_, own)| *own == name).map(|(codec, _)| *codec);
        found.ok_or_else(|| Error::unknown("codec in this release", text(&name), CODECS.map(|(_, name)| text(&name))))
    }

    pub fn of_row(row: &Chunk) -> Self {
        row.planes.map_or(Codec::Raw, |(width, _)| Codec::Planes(width))
    }
}

impl ChunkRef {
    /// `lens` are its length, and the length that it takes in the pack.
    pub(crate) fn packed(key: Hash, (pack, offset): (u64, u64), lens: (usize, usize), codec: Codec) -> Self {
        let codec = CODECS.iter().find(|(own, _)| *own == codec).map_or(*b"unknown\0", |(_, name)| *name);
        ChunkRef { key, pack, offset, len: lens.0 as u32, stored: lens.1 as u32, codec }
    }

    pub(crate) fn is_row(&self) -> bool {
        self.codec == ROW
    }

    /// Its bytes' place when they were written.
    fn extent(&self) -> Extent {
        Extent::Packed { pack: self.pack, offset: self.offset, len: self.stored.into() }
    }
}

impl Blob {
    /// Each chunk's hash and length.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (&Hash, usize)> {
        let lengths = (0..self.len).step_by(CHUNK_BYTES).map(|start| CHUNK_BYTES.min((self.len - start) as usize));
        self.chunks.iter().zip(lengths)
    }

    /// Its chunks, for a blob whose chunks are rows.
    pub(crate) fn rows(&self) -> Vec<ChunkRef> {
        let row = |(&key, len)| ChunkRef { key, pack: 0, offset: 0, len: len as u32, stored: 0, codec: ROW };
        self.pieces().map(row).collect()
    }

    pub(crate) fn of(chunks: &[ChunkRef]) -> Self {
        let len = chunks.iter().map(|chunk| u64::from(chunk.len)).sum();
        Blob { len, chunks: chunks.iter().map(|chunk| chunk.key).collect() }
    }
}

/// Where a chunk's bytes are, and what they must come to.
#[derive(PartialEq)]
pub(crate) struct Place {
    pub extent: Extent,
    pub codec: Codec,
    pub hash: Hash,
}

impl View<'_> {
    /// `None` if the chunk has been removed. `held` stands in for a row that is no longer there.
    pub(super) fn locate(self, chunk: &ChunkRef, held: impl FnOnce() -> Option<Chunk>) -> Result<Option<Place>> {
        let place = if chunk.is_row() {
            let Some(row) = self.get(CHUNKS, &chunk.key)?.as_ref().map(Record::owned).or_else(held) else {
                return Ok(None);
            };
            Place { codec: Codec::of_row(&row), hash: salted(chunk.key, row.content), extent: row.extent }
        } else {
            Place { extent: chunk.extent(), codec: Codec::named(chunk.codec)?, hash: chunk.key }
        };
        let Extent::Packed { pack, offset, len } = place.extent else { return Ok(Some(place)) };
        if self.get(PACKS, &pack)?.is_some() {
            return Ok(Some(place));
        }
        let moved = self.get(MOVES, &pack)?.and_then(|moved| moved.extent(offset, len));
        Ok(moved.map(|extent| Place { extent, ..place }))
    }

    /// The pack that holds what is left of the one that was written as `id`.
    pub fn holder_of(self, id: u64) -> Result<u64> {
        Ok(self.get(MOVES, &id)?.map_or(id, |moved| moved.to.to_native()))
    }
}

impl ArchivedMoved {
    /// Where a stretch of the old pack is now, if it was kept.
    pub(super) fn extent(&self, offset: u64, len: u64) -> Option<Extent> {
        let before = self.ranges.partition_point(|range| range[0] <= offset).checked_sub(1)?;
        let [old, kept, new] = self.ranges[before].map(|number| number.to_native());
        let within = offset.checked_sub(old).filter(|within| within.saturating_add(len) <= kept)?;
        Some(Extent::Packed { pack: self.to.to_native(), offset: new.checked_add(within)?, len })
    }
}

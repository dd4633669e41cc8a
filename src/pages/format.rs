//! The encodings of a page's matrix.

use std::fmt;
use std::str::FromStr;

use rkyv::util::AlignedVec;

use super::compressed::Scheme;
use super::{Entry, Page};
use crate::format::codec::{self, Record};
use crate::format::records::{self, Matrix};
use crate::{Error, Result};

/// How a shard encodes its pages. Every format keeps every bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageFormat {
    /// Uncompressed, and read in place.
    #[default]
    Raw,
    /// Indices and values as separate LZ4 arrays.
    Lz4,
    /// As [`PageFormat::Lz4`], but smaller and slower to write.
    Lz4Hc,
    /// As [`PageFormat::Lz4Hc`], with 16-bit indices. A page whose indices span over 65,535 is refused.
    Lz4I16Hc,
}

/// A page's offsets and entries, once read.
pub(super) enum Decoded {
    InPlace(Record<Matrix>),
    Expanded(Vec<u64>, Vec<Entry>),
}

impl PageFormat {
    /// Every format.
    pub const ALL: &[PageFormat] = &[PageFormat::Raw, PageFormat::Lz4, PageFormat::Lz4Hc, PageFormat::Lz4I16Hc];

    /// The name that it is stored under.
    pub fn name(self) -> &'static str {
        match self {
            PageFormat::Raw => "raw",
            PageFormat::Lz4 => "lz4",
            PageFormat::Lz4Hc => "lz4hc",
            PageFormat::Lz4I16Hc => "lz4i16hc",
        }
    }

    fn scheme(self) -> Option<Scheme> {
        match self {
            PageFormat::Raw => None,
            PageFormat::Lz4 => Some(Scheme { high: false, narrow: false }),
            PageFormat::Lz4Hc => Some(Scheme { high: true, narrow: false }),
            PageFormat::Lz4I16Hc => Some(Scheme { high: true, narrow: true }),
        }
    }

    /// Encodes the page's offsets and entries into `buffer`, and leaves the page as it was.
    pub(super) fn encode(self, number: u64, page: &mut Page, buffer: AlignedVec) -> Result<AlignedVec> {
        if let Some(scheme) = self.scheme() {
            return Ok(codec::encode_into(&scheme.compress(number, page)?, buffer));
        }
        let matrix = Matrix {
            offsets: std::mem::take(&mut page.offsets),
            entries: bytemuck::cast_vec(std::mem::take(&mut page.entries)),
        };
        let bytes = codec::encode_into(&matrix, buffer);
        (page.offsets, page.entries) = (matrix.offsets, bytemuck::cast_vec(matrix.entries));
        Ok(bytes)
    }

    pub(super) fn decode(self, bytes: AlignedVec, page: &records::Page) -> Option<Decoded> {
        let Some(scheme) = self.scheme() else { return Record::new(bytes).map(Decoded::InPlace) };
        scheme.expand(&bytes, page.rows, page.entries).map(|(offsets, entries)| Decoded::Expanded(offsets, entries))
    }

    /// What decoding holds besides the result: the stored bytes and one expanded array.
    pub(super) fn scratch_bytes(self, page: &records::Page) -> u64 {
        self.scheme().map_or(0, |_| page.matrix.extent.len() + 4 * page.entries)
    }
}

impl fmt::Display for PageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for PageFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|format| format.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| Error::unknown("page format", name, Self::ALL))
    }
}

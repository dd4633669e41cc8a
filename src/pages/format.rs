//! The encodings of a page's matrix.

use std::fmt;
use std::str::FromStr;

use rkyv::util::AlignedVec;

use super::Page;
use crate::storage::codec::{self, Record};
use crate::storage::records::Matrix;
use crate::{Error, Result};

/// How a shard encodes its pages. Every format keeps every bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PageFormat {
    /// Uncompressed, and read in place.
    #[default]
    Raw,
}

impl PageFormat {
    /// Every format.
    pub const ALL: &[PageFormat] = &[PageFormat::Raw];

    /// The name that it is stored under.
    pub fn name(self) -> &'static str {
        match self {
            PageFormat::Raw => "raw",
        }
    }

    /// Encodes the page's offsets and entries into `buffer`, and leaves the page as it was.
    pub(super) fn encode(self, page: &mut Page, buffer: AlignedVec) -> Result<AlignedVec> {
        let matrix = Matrix {
            offsets: std::mem::take(&mut page.offsets),
            entries: bytemuck::cast_vec(std::mem::take(&mut page.entries)),
        };
        let bytes = codec::encode_into(&matrix, buffer);
        (page.offsets, page.entries) = (matrix.offsets, bytemuck::cast_vec(matrix.entries));
        Ok(bytes)
    }

    pub(super) fn decode(self, bytes: AlignedVec) -> Option<Record<Matrix>> {
        Record::new(bytes)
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

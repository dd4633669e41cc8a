//! A page's offsets, indices and values as separate LZ4 blocks.

use lz4::block::{self, CompressionMode};

use super::{Entry, Page};
use crate::format::codec;
use crate::format::records::CompressedMatrix;
use crate::{Error, Result};

/// No LZ4 block grows by more than this factor.
const MAX_EXPANSION: usize = 255;
const HIGH_LEVEL: i32 = 9;

/// How the arrays are written.
#[derive(Clone, Copy)]
pub(super) struct Scheme {
    /// High compression.
    pub high: bool,
    /// Indices of 16 bits, counted from the page's smallest.
    pub narrow: bool,
}

impl Scheme {
    pub fn compress(self, number: u64, page: &Page) -> Result<CompressedMatrix> {
        let mode = if self.high { CompressionMode::HIGHCOMPRESSION(HIGH_LEVEL) } else { CompressionMode::DEFAULT };
        let pack = |bytes: &[u8]| match bytes {
            [] => Ok(Vec::new()),
            _ => block::compress(bytes, Some(mode), false)
                .map_err(|cause| Error::Invalid(format!("cannot compress page {number}: {cause}"))),
        };
        let indices = || page.entries.iter().map(|entry| entry.index);
        let (index_base, indices) = if self.narrow {
            let (least, most) = (indices().min().unwrap_or(0), indices().max().unwrap_or(0));
            if most - least > u32::from(u16::MAX) {
                return Err(Error::Invalid(format!(
                    "page {number} has indices from {least} to {most}, and lz4i16hc holds a span of at most 65535; \
                     use the format lz4hc"
                )));
            }
            let narrow: Vec<u16> = indices().map(|index| (index - least) as u16).collect();
            (least, pack(bytemuck::cast_slice(&narrow))?)
        } else {
            (0, pack(bytemuck::cast_slice(&indices().collect::<Vec<u32>>()))?)
        };
        let values: Vec<f32> = page.entries.iter().map(|entry| entry.value).collect();
        Ok(CompressedMatrix {
            offsets: pack(bytemuck::cast_slice(&page.offsets))?,
            index_base,
            indices,
            values: pack(bytemuck::cast_slice(&values))?,
        })
    }

    /// The offsets and entries, if `bytes` hold exactly this many.
    pub fn expand(self, bytes: &[u8], rows: u64, entries: u64) -> Option<(Vec<u64>, Vec<Entry>)> {
        let stored = codec::access::<CompressedMatrix>(bytes)?;
        let offsets = unpack::<u64>(&stored.offsets, rows.checked_add(1)?)?;
        let values = unpack::<f32>(&stored.values, entries)?;
        let mut all: Vec<Entry> = values.into_iter().map(|value| Entry { index: 0, value }).collect();
        if self.narrow {
            for (entry, index) in all.iter_mut().zip(unpack::<u16>(&stored.indices, entries)?) {
                entry.index = stored.index_base.to_native().checked_add(index.into())?;
            }
        } else {
            all.iter_mut().zip(unpack::<u32>(&stored.indices, entries)?).for_each(|(entry, index)| entry.index = index);
        }
        Some((offsets, all))
    }
}

/// Allocates only for a count that the block could really hold.
fn unpack<T: bytemuck::Pod>(block: &[u8], count: u64) -> Option<Vec<T>> {
    let len = (count as usize).checked_mul(size_of::<T>()).filter(|&len| len <= block.len() * MAX_EXPANSION)?;
    let size = i32::try_from(len).ok()?;
    let mut items = bytemuck::try_zeroed_vec::<T>(count as usize).ok()?;
    let filled = match block {
        [] => 0,
        _ => block::decompress_to_buffer(block, Some(size), bytemuck::cast_slice_mut(&mut items)).ok()?,
    };
    (filled == len).then_some(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_true_counts_are_expanded() {
        let scheme = Scheme { high: true, narrow: false };
        let mut page = Page::new();
        // Zeros compress as far as LZ4 can.
        page.push_row(vec![(0, 0.0); 1 << 20]);
        let bytes = codec::encode(&scheme.compress(0, &page).unwrap());
        assert!(scheme.expand(&bytes, 1, 1 << 20) == Some((page.offsets, page.entries)));
        for (rows, entries) in [(2, 1 << 20), (1, 5), (1, 1 << 28), (1, u64::MAX), (u64::MAX, 0), (1 << 40, 0)] {
            assert!(scheme.expand(&bytes, rows, entries).is_none());
        }
    }
}

//! Lossless compression of a chunk by byte planes.
//!
//! The bytes of floats look random as they lie, but those that hold the exponents do not. So the
//! n-th bytes of all elements form a plane, and each plane is compressed, or left raw, on its own:
//! `(length: u32, bytes)` for each, where a plane of the full length is raw and any other is zstd.

use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

/// How much of a plane is looked at to see whether it is worth compressing.
const SAMPLE_BYTES: usize = 2048;
/// Random bytes measure about 7.9 bits on a sample of that size.
const WORTHWHILE_BITS: f64 = 7.7;

/// One thread's working memory: up to two chunks' worth.
#[derive(Default)]
pub(crate) struct Planes {
    split: Vec<u8>,
    packed: Vec<u8>,
    compressor: Option<Compressor<'static>>,
    decompressor: Decompressor<'static>,
}

impl Planes {
    /// Compresses `chunk`, whose elements have `width` bytes, in place. Returns its new length, or
    /// `None` if it is left as it was because it would not shrink.
    pub fn compress(&mut self, chunk: &mut [u8], width: usize) -> Option<usize> {
        let plane_len = plane_len(chunk.len(), width)?;
        self.split.resize(chunk.len(), 0);
        transpose(width, true)(chunk, &mut self.split);
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            none => none.insert(compressor()?),
        };
        self.packed.resize(plane_len, 0);
        // A plane that shrinks takes the front of its own place in `split`.
        let mut lengths = Vec::with_capacity(width);
        for plane in self.split.chunks_exact_mut(plane_len) {
            let packed = looks_compressible(plane)
                .then(|| compressor.compress_to_buffer(plane, &mut self.packed[..plane_len - 1]).ok());
            lengths.push(
                packed.flatten().inspect(|&len| plane[..len].copy_from_slice(&self.packed[..len])).unwrap_or(plane_len),
            );
        }
        let total = lengths.iter().map(|len| size_of::<u32>() + len).sum();
        let mut rest = chunk.get_mut(..total).filter(|_| total < self.split.len())?;
        for (plane, len) in self.split.chunks_exact(plane_len).zip(lengths) {
            rest.split_off_mut(..size_of::<u32>())?.copy_from_slice(&(len as u32).to_le_bytes());
            rest.split_off_mut(..len)?.copy_from_slice(&plane[..len]);
        }
        Some(total)
    }

    /// Turns the first `stored` bytes of `chunk` back into all of it. `None` if they are not planes.
    pub fn expand(&mut self, chunk: &mut [u8], stored: usize, width: usize) -> Option<()> {
        let (plane_len, mut rest) = (plane_len(chunk.len(), width)?, chunk.get(..stored)?);
        self.split.resize(chunk.len(), 0);
        for plane in self.split.chunks_exact_mut(plane_len) {
            let len = u32::from_le_bytes(rest.split_off(..size_of::<u32>())?.try_into().ok()?) as usize;
            match rest.split_off(..len)? {
                raw if len == plane_len => plane.copy_from_slice(raw),
                packed => {
                    _ = self.decompressor.decompress_to_buffer(packed, plane).ok().filter(|&len| len == plane_len)?
                }
            }
        }
        rest.is_empty().then_some(())?;
        transpose(width, false)(&self.split, chunk);
        Some(())
    }

    /// As [`Planes::expand`], for a chunk that is one zstd frame.
    pub fn expand_frame(&mut self, chunk: &mut [u8], stored: usize) -> Option<()> {
        self.packed.clear();
        self.packed.extend(chunk.get(..stored)?);
        (self.decompressor.decompress_to_buffer(&self.packed, chunk).ok()? == chunk.len()).then_some(())
    }
}

fn plane_len(len: usize, width: usize) -> Option<usize> {
    (matches!(width, 1 | 2 | 4 | 8) && len > 0 && len.is_multiple_of(width)).then(|| len / width)
}

/// Exponents hardly repeat in runs, so the entropy coder does the work, and matching is kept minimal.
fn compressor() -> Option<Compressor<'static>> {
    let mut compressor = Compressor::new(1).ok()?;
    for parameter in [CParameter::MinMatch(7), CParameter::HashLog(6)] {
        compressor.set_parameter(parameter).ok()?;
    }
    Some(compressor)
}

fn looks_compressible(plane: &[u8]) -> bool {
    let mut counts = [0u32; 256];
    // An odd stride does not fall into step with a matrix's rows.
    plane.iter().step_by((plane.len() / SAMPLE_BYTES) | 1).for_each(|&byte| counts[usize::from(byte)] += 1);
    let total = f64::from(counts.iter().sum::<u32>());
    let shares = counts.into_iter().filter(|&count| count > 0).map(|count| f64::from(count) / total);
    shares.map(|share| -share * share.log2()).sum::<f64>() < WORTHWHILE_BITS
}

/// The function that splits elements of `width` bytes into planes, or joins them again.
fn transpose(width: usize, splits: bool) -> fn(&[u8], &mut [u8]) {
    // Whole integers and shifts, which the compiler turns into vector code.
    macro_rules! for_integer {
        ($int:ty) => {{
            const WIDTH: usize = size_of::<$int>();
            if splits {
                |chunk, planes| {
                    let elements = chunk.as_chunks::<WIDTH>().0;
                    for (index, plane) in planes.chunks_exact_mut(elements.len()).enumerate() {
                        for (byte, element) in plane.iter_mut().zip(elements) {
                            *byte = (<$int>::from_le_bytes(*element) >> (8 * index)) as u8;
                        }
                    }
                }
            } else {
                |planes, chunk| {
                    let elements = chunk.as_chunks_mut::<WIDTH>().0;
                    let planes: [&[u8]; WIDTH] =
                        std::array::from_fn(|index| &planes[index * elements.len()..][..elements.len()]);
                    for (position, element) in elements.iter_mut().enumerate() {
                        *element = (0..WIDTH)
                            .fold(0, |sum, index| sum | <$int>::from(planes[index][position]) << (8 * index))
                            .to_le_bytes();
                    }
                }
            }
        }};
    }
    match width {
        2 => for_integer!(u16),
        4 => for_integer!(u32),
        8 => for_integer!(u64),
        _ => |from, to| to.copy_from_slice(from),
    }
}

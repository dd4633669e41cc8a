//! A tensor that is made of boxes of others: the whole of a sharded tensor, or a part of any.

use super::Tensor;
use crate::Result;
use crate::store::{CHUNK_BYTES, Source};

/// A box of one tensor, and its place in another.
#[derive(Clone)]
pub(crate) struct Tile {
    pub tensor: Tensor,
    /// Its corner in `tensor`, and in the tiled tensor.
    pub from: Vec<usize>,
    pub to: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Tile {
    /// All of `tensor`, placed at `to`.
    pub fn whole(tensor: Tensor, to: Vec<usize>) -> Self {
        Tile { from: vec![0; to.len()], to, shape: tensor.shape().to_vec(), tensor }
    }

    /// What lies of it within a box of the tiled tensor, placed from that box's corner.
    pub fn clip(&self, corner: &[usize], shape: &[usize]) -> Option<Tile> {
        let mut tile = self.clone();
        for axis in 0..shape.len() {
            let start = self.to[axis].max(corner[axis]);
            let end = (self.to[axis] + self.shape[axis]).min(corner[axis] + shape[axis]);
            tile.shape[axis] = end.checked_sub(start).filter(|&len| len > 0)?;
            tile.from[axis] += start - self.to[axis];
            tile.to[axis] = start - corner[axis];
        }
        Some(tile)
    }

    /// Fills its bytes of `out`, which stands for those from `offset` on of a tiled tensor of `shape`.
    pub fn read(&self, shape: &[usize], offset: usize, out: &mut [u8]) -> Result<()> {
        let (width, own) = (self.tensor.dtype().size(), self.tensor.shape());
        // A run is contiguous on both sides: the trailing axes that the tile spans, and one more.
        let spanned = |axis: &usize| self.shape[*axis] == shape[*axis] && self.shape[*axis] == own[*axis];
        let outer = (0..shape.len()).rfind(|axis| !spanned(axis)).unwrap_or(0);
        let runs: usize = self.shape[..outer].iter().product();
        let run_bytes = width * self.shape[outer..].iter().product::<usize>();
        let start_of = |mut run: usize, corner: &[usize], within: &[usize]| {
            let (mut start, mut stride) = (0, width);
            for axis in (0..within.len()).rev() {
                let len = if axis < outer { self.shape[axis] } else { 1 };
                start += (corner[axis] + run % len) * stride;
                (run, stride) = (run / len, stride * within[axis]);
            }
            start
        };

        let (mut first, mut past) = (0, runs);
        while first < past {
            let middle = first.midpoint(past);
            if start_of(middle, &self.to, shape) + run_bytes <= offset { first = middle + 1 } else { past = middle }
        }
        let (end, mut window) = (offset + out.len(), Window::default());
        for run in first..runs {
            let to = start_of(run, &self.to, shape);
            if to >= end {
                break;
            }
            let (low, high) = (to.max(offset), end.min(to + run_bytes));
            let from = start_of(run, &self.from, own) + low - to;
            window.read(&self.tensor, from, &mut out[low - offset..high - offset])?;
        }
        Ok(())
    }
}

/// The last chunk that was read, so that short runs do not read and verify one again and again.
#[derive(Default)]
struct Window {
    start: usize,
    bytes: Vec<u8>,
}

impl Window {
    fn read(&mut self, tensor: &Tensor, mut offset: usize, mut out: &mut [u8]) -> Result<()> {
        if out.len() >= CHUNK_BYTES {
            return tensor.read(offset as u64, out);
        }
        while !out.is_empty() {
            if !(self.start..self.start + self.bytes.len()).contains(&offset) {
                self.start = offset - offset % CHUNK_BYTES;
                self.bytes.resize(CHUNK_BYTES.min(tensor.size() as usize - self.start), 0);
                tensor.read(self.start as u64, &mut self.bytes)?;
            }
            let held = &self.bytes[offset - self.start..];
            let part;
            (part, out) = out.split_at_mut(held.len().min(out.len()));
            part.copy_from_slice(&held[..part.len()]);
            offset += part.len();
        }
        Ok(())
    }
}

/// Whether a box lies within a shape.
pub(crate) fn is_within(corner: &[usize], lens: &[usize], shape: &[usize]) -> bool {
    [corner.len(), lens.len()] == [shape.len(); 2]
        && (0..shape.len()).all(|axis| corner[axis].checked_add(lens[axis]).is_some_and(|end| end <= shape[axis]))
}

/// Whether boxes, each a corner and a shape, cover every element of `shape` exactly once.
pub(crate) fn is_tiling(mut boxes: Vec<(&[usize], &[usize])>, shape: &[usize]) -> bool {
    let volume = |lens: &[usize]| lens.iter().fold(1u128, |volume, &len| volume.saturating_mul(len as u128));
    if !boxes.iter().all(|(corner, lens)| is_within(corner, lens, shape))
        || boxes.iter().fold(0u128, |sum, (_, lens)| sum.saturating_add(volume(lens))) != volume(shape)
    {
        return false;
    }
    boxes.sort_unstable();
    let meet = |(a, a_lens): (&[usize], &[usize]), (b, b_lens): (&[usize], &[usize]), axis: usize| {
        a[axis].max(b[axis]) < (a[axis] + a_lens[axis]).min(b[axis] + b_lens[axis])
    };
    boxes.iter().enumerate().all(|(index, &a)| {
        let mut near = boxes[index + 1..].iter().take_while(|b| shape.is_empty() || b.0[0] < a.0[0] + a.1[0]);
        !near.any(|&b| (0..shape.len()).all(|axis| meet(a, b, axis)))
    })
}

//! Reads several neighbouring extents of a pack at once, where that is quicker than reading each into its place.

use std::ops::Range;
use std::path::Path;

use super::buffer::PageBuffer;
use super::packs::PackWriter;
use crate::store::fs::seam::File;

/// For an extent below this size, a system call costs more than a second copy.
const SMALL_BYTES: usize = 16 << 10;
/// This many bytes of small extents are read together. They stay in the processor's cache.
const TOGETHER_BYTES: u64 = 128 << 10;
/// A shorter read gains nothing by going past the page cache.
const DIRECT_BYTES: u64 = 2 << 20;
const BLOCK_BYTES: u64 = PackWriter::BLOCK_BYTES as u64;

/// The bytes that were last read ahead. Packs never change, so they cannot be out of date.
#[derive(Default)]
pub(super) struct Window {
    /// Whether bytes that the page cache lacks may be read past it.
    pub may_go_direct: bool,
    pack: u64,
    held: Range<u64>,
    buffer: Option<PageBuffer>,
}

impl Window {
    /// The `len` bytes at `offset`, of `ahead` that are about to be read. `None` if they should be read on their own.
    ///
    /// That includes any failure, which may be a neighbour's fault.
    pub fn read(&mut self, (pack, file): (u64, &dyn File), offset: u64, len: usize, ahead: u64) -> Option<&[u8]> {
        let end = offset.checked_add(len as u64)?;
        if pack != self.pack || offset < self.held.start || end > self.held.end {
            (self.pack, self.held) = (pack, 0..0);
            if self.may_go_direct && ahead >= DIRECT_BYTES && file.is_uncached(offset) {
                let last = offset.checked_add(ahead)?.checked_next_multiple_of(BLOCK_BYTES)?;
                let last = last.min(file.len().ok()? / BLOCK_BYTES * BLOCK_BYTES).max(end);
                let filled =
                    file.set_direct(true).ok().and_then(|()| self.fill(file, offset - offset % BLOCK_BYTES..last));
                file.set_direct(false).ok().and(filled)?;
            } else if len < SMALL_BYTES && ahead > len as u64 {
                self.fill(file, offset..offset.checked_add(ahead.min(TOGETHER_BYTES))?)?;
            }
        }
        let held = self.buffer.as_ref()?.get(..(self.held.end - self.held.start) as usize)?;
        held.get((offset - self.held.start) as usize..)?.get(..len)
    }

    fn fill(&mut self, file: &dyn File, range: Range<u64>) -> Option<()> {
        let len = (range.end - range.start) as usize;
        if self.buffer.as_ref().is_none_or(|buffer| buffer.len() < len) {
            self.buffer = PageBuffer::new(len.next_power_of_two(), Path::new("")).ok();
        }
        file.read_at(&mut self.buffer.as_mut()?[..len], range.start).ok()?;
        self.held = range;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io};

    use super::*;

    /// A real file, which claims that the page cache has none of it.
    struct Cold(fs::File);

    impl File for Cold {
        fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
            self.0.read_at(buffer, offset)
        }

        fn len(&self) -> io::Result<u64> {
            self.0.len()
        }

        fn is_uncached(&self, _: u64) -> bool {
            true
        }

        /// Not every file system that holds a temporary folder has direct I/O.
        fn set_direct(&self, direct: bool) -> io::Result<()> {
            self.0.set_direct(direct).or(Ok(()))
        }
    }

    #[test]
    fn it_gives_the_right_bytes_or_leaves_the_file_fit_for_a_plain_read() {
        let mut bytes = vec![0; (9 << 20) + 123];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let file = Cold(tempfile::tempfile().unwrap());
        file.0.write_at(&bytes, 0).unwrap();
        for (may_go_direct, len) in [(false, 4001), (true, 4001), (true, 1 << 20)] {
            let (mut window, mut served) = (Window { may_go_direct, ..Window::default() }, 0);
            for offset in (7..bytes.len() - len).step_by(len) {
                let (ahead, mut plain) = ((bytes.len() - offset).min(4 << 20), vec![0; len]);
                match window.read((1, &file), offset as u64, len, ahead as u64) {
                    Some(held) => (served, plain) = (served + len, held.to_vec()),
                    None => file.read_at(&mut plain, offset as u64).unwrap(),
                }
                assert!(plain == bytes[offset..][..len], "{len} bytes at {offset}");
            }
            assert!(served >= 4 << 20, "only {served} bytes came from the window");
            assert!(window.read((2, &Cold(tempfile::tempfile().unwrap())), 7, len, 4 << 20).is_none());
        }
    }
}

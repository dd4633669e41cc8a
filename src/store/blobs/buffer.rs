//! Large buffers that are aligned for direct I/O.

use std::ops::{Deref, DerefMut};
use std::path::Path;

use memmap2::MmapMut;

use crate::Result;
use crate::error::IoContext;

/// Zeroed, page-aligned memory that goes back to the system when dropped.
///
/// Forked children do not inherit it: sharing it with a loader's workers would make every reuse
/// copy its pages.
pub(crate) struct PageBuffer(MmapMut);

impl PageBuffer {
    pub fn new(len: usize, run: &Path) -> Result<Self> {
        let map = MmapMut::map_anon(len).doing("allocate a buffer for", run)?;
        #[cfg(target_os = "linux")]
        for advice in [memmap2::Advice::DontFork, memmap2::Advice::HugePage] {
            let _ = map.advise(advice);
        }
        Ok(PageBuffer(map))
    }
}

impl Deref for PageBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for PageBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

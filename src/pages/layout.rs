//! How a data set is cut up and stored.

use std::path::{Path, PathBuf};

use super::PageFormat;
use crate::{Error, Result};

const MAX_SHARDS: usize = 256;
const MAX_PAGE_BYTES: u64 = 256 << 20;

/// How a data set is cut into pages and shards.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(crate) page_bytes: u64,
    pub(crate) shards: Vec<PageFormat>,
    pub(crate) shard_dirs: Vec<PathBuf>,
    pub(crate) extra_buffers: usize,
}

impl Default for Layout {
    fn default() -> Self {
        Layout { page_bytes: 32 << 20, shards: vec![PageFormat::Raw; 2], shard_dirs: Vec::new(), extra_buffers: 6 }
    }
}

impl Layout {
    /// The defaults: pages of 32 MiB, in two raw shards.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// A page closes with the row that brings its cost to this many bytes, at most 256 MiB.
        page_bytes(bytes: u64) => page_bytes = bytes;
        /// One shard for each format, at most 256. Page `k` goes to shard `k` modulo their number.
        shards(formats: impl IntoIterator<Item = PageFormat>) => shards = formats.into_iter().collect();
        /// Puts shard `k` into folder `k` modulo their number, such as one on each disk, and not into the run's.
        ///
        /// Missing folders are created. The run links to the files by their absolute paths, so they must stay there.
        shard_dirs(dirs: impl IntoIterator<Item = impl AsRef<Path>>) => shard_dirs = dirs.into_iter().map(|dir| dir.as_ref().to_owned()).collect();
        /// How many page buffers the writer may have beyond one for each shard. The default is 6.
        extra_buffers(count: usize) => extra_buffers = count;
    }

    pub(super) fn dir_of(&self, shard: usize) -> Option<&Path> {
        shard.checked_rem(self.shard_dirs.len()).map(|dir| self.shard_dirs[dir].as_path())
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_SHARDS).contains(&self.shards.len()) {
            return Err(Error::Invalid(format!(
                "a data set needs 1 to {MAX_SHARDS} shards, not {}",
                self.shards.len()
            )));
        }
        if !(1..=MAX_PAGE_BYTES).contains(&self.page_bytes) {
            return Err(Error::Invalid(format!(
                "the page size must be from 1 byte to 256 MiB, not {}",
                self.page_bytes
            )));
        }
        Ok(())
    }
}

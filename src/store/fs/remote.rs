//! Where a mirrored run's packs are read from when the folder lacks them, or holds them damaged.
//!
//! A trainer keeps what it has fetched in `mirror/cache/`, in sparse files. They are never synced and have no index, since
//! every read is verified: a hole or a torn write fails its checksum, and is fetched again.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::dir::RunDir;
use super::lock::RangeLock;
use super::seam::Open;
use crate::Result;
use crate::warning::Warnings;

/// A smaller read fetches the aligned stretch of this size around it, where the rest of a manifest or a block lies.
const WINDOW_BYTES: u64 = 128 << 10;
const RECENT_WINDOWS: usize = 64;
/// How long a rank waits for another that is fetching the same bytes, before it fetches them too.
const TURN_PATIENCE: Duration = Duration::from_secs(60);

/// Waits until the bucket has a pack, if another host is still to upload it.
type AwaitUpload = Box<dyn Fn(u64) -> Result<()> + Send + Sync>;

pub(crate) trait Origin: Send + Sync {
    /// A range of a pack. It is shorter where the pack ends, and empty if that is missing.
    fn fetch(&self, pack: u64, range: Range<u64>) -> Result<Vec<u8>>;

    /// What an error calls the place of a byte.
    fn name(&self, pack: u64, offset: u64) -> PathBuf;
}

pub(crate) struct Remote {
    pub origin: Arc<dyn Origin>,
    pub url: String,
    /// Whether it may write in the run's folder.
    caches: bool,
    recent: Mutex<VecDeque<Arc<Fetched>>>,
    /// The bytes that large reads have finished, and those that they have asked for.
    pub received: AtomicU64,
    pub requested: AtomicU64,
    pub warnings: Warnings,
    /// Set if the ranks have several folders.
    pub uploads: OnceLock<AwaitUpload>,
    awaited: Mutex<HashSet<u64>>,
}

/// Bytes of a pack.
#[derive(Default)]
pub(crate) struct Fetched {
    pack: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Fetched {
    pub fn get(&self, pack: u64, offset: u64, len: usize) -> Option<&[u8]> {
        self.bytes.get(offset.checked_sub(self.start).filter(|_| pack == self.pack)? as usize..)?.get(..len)
    }
}

impl Remote {
    pub fn new(origin: Arc<dyn Origin>, url: String, caches: bool) -> Arc<Self> {
        let (recent, received, requested, warnings, uploads, awaited) = Default::default();
        Arc::new(Remote { origin, url, caches, recent, received, requested, warnings, uploads, awaited })
    }

    /// Waits for a pack that another host may be uploading. Returns whether a read that has failed should be tried again.
    pub fn await_upload(&self, pack: u64) -> Result<bool> {
        let Some(wait) = self.uploads.get() else { return Ok(false) };
        if !self.awaited.lock().contains(&pack) {
            wait(pack)?;
            self.awaited.lock().insert(pack);
        }
        Ok(true)
    }

    /// Waits until no other rank is fetching what [`Remote::fetch`] would, so that the cache may have it by then.
    pub(in crate::store) fn take_turn(
        &self,
        dir: &RunDir,
        (pack, offset): (u64, u64),
        len: u64,
    ) -> Result<Option<RangeLock>> {
        match self.caches && dir.is_shared.load(Relaxed) {
            true => RangeLock::acquire(&dir.cached_pack(pack), range_for(offset, len), TURN_PATIENCE),
            false => Ok(None),
        }
    }

    /// Fetches `len` bytes, and with them up to `ahead` from the same offset.
    pub(in crate::store) fn fetch(
        &self,
        dir: &RunDir,
        (pack, offset): (u64, u64),
        len: usize,
        ahead: u64,
    ) -> Result<Arc<Fetched>> {
        let wanted = ahead.max(len as u64);
        let (range, is_small) = (range_for(offset, wanted), wanted < WINDOW_BYTES);
        // Never waited for, since a forked child may have inherited the lock.
        let recent = || self.recent.try_lock().filter(|_| is_small);
        let held = recent().and_then(|all| all.iter().find(|it| it.get(pack, offset, len).is_some()).cloned());
        if let Some(held) = held {
            return Ok(held);
        }
        let fetched = Arc::new(Fetched { pack, start: range.start, bytes: self.origin.fetch(pack, range)? });
        if self.caches && !fetched.bytes.is_empty() {
            // Without room for it, it is only fetched again.
            let _ = dir.cache(&fetched);
        }
        if let Some(mut recent) = recent() {
            recent.truncate(RECENT_WINDOWS - 1);
            recent.push_front(fetched.clone());
        }
        Ok(fetched)
    }

    /// How many bytes large reads have received, and how many they still wait for.
    pub fn progress(&self) -> (u64, u64) {
        let received = self.received.load(Relaxed);
        (received, self.requested.load(Relaxed).saturating_sub(received))
    }
}

/// What is fetched for `len` bytes.
fn range_for(offset: u64, len: u64) -> Range<u64> {
    let end = offset.saturating_add(len);
    match len < WINDOW_BYTES {
        true => offset - offset % WINDOW_BYTES..end.checked_next_multiple_of(WINDOW_BYTES).unwrap_or(end),
        false => offset..end,
    }
}

impl RunDir {
    pub const CACHE: &str = "mirror/cache";

    pub fn cached_pack(&self, id: u64) -> PathBuf {
        self.path(Self::CACHE).join(format!("{id:016x}.pack"))
    }

    fn cache(&self, fetched: &Fetched) -> std::io::Result<()> {
        /// The commits and sled need the rest of the disk more.
        const LEAST_FREE_BYTES: u64 = 256 << 20;
        if self.fs.free_bytes(&self.root)? < LEAST_FREE_BYTES {
            return Ok(());
        }
        let path = self.cached_pack(fetched.pack);
        let file = self.fs.open(&path, Open::Create).or_else(|_| self.fs.open(&path, Open::Write))?;
        file.write_at(&fetched.bytes, fetched.start)
    }
}

//! The run that a request is about. It is opened only if the cache cannot answer.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZero;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use lastgood::{Run, Status, Summary, Timeline};
use lru::LruCache;
use parking_lot::Mutex;

use super::Viewer;
use crate::choice;

/// Each holds its index in memory.
const OPEN_RUNS: NonZero<usize> = NonZero::new(24).unwrap();
/// A summary's time is in milliseconds, so a write that is this fresh may be followed by one that looks the same.
const SETTLING: Duration = Duration::from_millis(20);

/// Of a run's packs, so many are looked at for a change. All runs are, once a second.
const WATCHED_PACKS: usize = 256;

/// Tells a run from one that later takes its place.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    pub path: PathBuf,
    id: u64,
    /// That of its `FORMAT` file, which tells a folder from a copy of it.
    inode: Option<u64>,
    /// Changes if something other than a trainer changes the files, as damage and a repair do.
    files: u64,
}

impl Identity {
    pub fn new(path: PathBuf, summary: &Summary) -> Self {
        let mut files = DefaultHasher::new();
        if !matches!(summary.status, Status::Live { .. }) {
            let packs = path.join("packs").read_dir().into_iter().flatten().flatten().take(WATCHED_PACKS);
            for file in [path.join("journal"), path.join("packs")].into_iter().chain(packs.map(|it| it.path())) {
                file.metadata().ok().map(|it| (it.len(), it.mtime(), it.mtime_nsec())).hash(&mut files);
            }
        }
        let inode = path.join("FORMAT").metadata().ok().map(|file| file.ino());
        Identity { path, id: summary.id, inode, files: files.finish() }
    }
}

/// Changes whenever the run does.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub summary: Summary,
    settled: bool,
}

impl Stamp {
    pub fn new(summary: Summary) -> Self {
        Stamp { summary, settled: !summary.updated.elapsed().is_ok_and(|age| age < SETTLING) }
    }
}

pub struct Target<'a> {
    pub viewer: &'a Viewer,
    pub identity: Identity,
    pub stamp: Stamp,
    pub attempt: Option<u32>,
    run: OnceLock<Arc<Run>>,
}

impl<'a> Target<'a> {
    pub fn new(viewer: &'a Viewer, name: &str, attempt: Option<u32>) -> Result<Self> {
        let path = viewer.folder.resolve(name)?;
        let summary = Summary::read(&path)?;
        let (identity, stamp) = (Identity::new(path, &summary), Stamp::new(summary));
        Ok(Target { viewer, identity, stamp, attempt, run: OnceLock::new() })
    }

    pub fn is_live(&self) -> bool {
        matches!(self.stamp.summary.status, Status::Live { .. })
    }

    pub fn run(&self) -> Result<&Arc<Run>> {
        if let Some(run) = self.run.get() {
            return Ok(run);
        }
        let run = self.viewer.readers.open(&self.identity)?;
        Ok(self.run.get_or_init(|| run))
    }

    pub fn timeline(&self) -> Result<Timeline<'_>> {
        Ok(choice::timeline(self.run()?, self.attempt)?)
    }
}

/// Locked while its run is being opened, so that the others wait for it instead of opening it too.
type Slot = Arc<Mutex<Option<Arc<Run>>>>;

/// The runs that were read last.
pub struct Readers(Mutex<LruCache<Identity, Slot>>);

impl Default for Readers {
    fn default() -> Self {
        Readers(Mutex::new(LruCache::new(OPEN_RUNS)))
    }
}

impl Readers {
    fn open(&self, identity: &Identity) -> Result<Arc<Run>> {
        self.retain(|open| open.path != identity.path || open == identity);
        let mut slots = self.0.lock();
        let evicted = (!slots.contains(identity)).then(|| slots.push(identity.clone(), Slot::default()));
        let slot = slots.get_or_insert(identity.clone(), Slot::default).clone();
        // Closing a run takes time, so the others are let in first.
        drop((slots, evicted));
        let mut slot = slot.lock();
        match &*slot {
            Some(run) => Ok(run.clone()),
            None => Ok(slot.insert(Arc::new(Run::open_readonly(&identity.path)?)).clone()),
        }
    }

    /// Closes the unwanted runs. An open one keeps the disk space of its deleted files.
    pub fn retain(&self, wanted: impl Fn(&Identity) -> bool) {
        let mut slots = self.0.lock();
        let unwanted: Vec<_> = slots.iter().map(|(it, _)| it).filter(|it| !wanted(it)).cloned().collect();
        let closing: Vec<_> = unwanted.iter().map(|it| slots.pop(it)).collect();
        drop((slots, closing));
    }
}

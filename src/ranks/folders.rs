//! Which ranks share a folder, and which folder has which pack.
//!
//! The rank that holds a folder's lock is its *keeper*. It leaves a mark in `inbox/`, which tells the ranks that see the
//! same folder. So a host's own disk and a shared file system need not be told apart.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::Result;
use crate::store::RunDir;

const PREFIX: &str = "ranks-";

pub(super) fn mark_path(dir: &RunDir, job: u64, keeper: u32) -> PathBuf {
    dir.path(RunDir::INBOX).join(format!("{PREFIX}{job:016x}-{keeper}"))
}

/// Marks a locked folder as this rank's, in place of any earlier job's.
pub(crate) fn mark(dir: &RunDir, job: u64, keeper: u32) -> Result<()> {
    clear_marks(dir);
    dir.create_dirs(&mark_path(dir, job, keeper))
}

/// The rank of `job` that has marked this folder.
pub(crate) fn keeper_of(dir: &RunDir, job: u64) -> Option<u32> {
    let (names, prefix) = (dir.fs.list(&dir.path(RunDir::INBOX)).ok()?, format!("{PREFIX}{job:016x}-"));
    names.iter().find_map(|name| name.strip_prefix(&prefix)?.parse().ok())
}

/// The caller holds the folder's lock.
pub(crate) fn clear_marks(dir: &RunDir) {
    let inbox = dir.path(RunDir::INBOX);
    for name in dir.fs.list(&inbox).unwrap_or_default().iter().filter(|name| name.starts_with(PREFIX)) {
        let _ = fs::remove_dir_all(inbox.join(name));
    }
}

/// What rank 0 knows of the folders other than its own.
pub(crate) struct Folders {
    /// The keeper of each rank's folder.
    keepers: Vec<u32>,
    /// The keepers whose folders have each pack.
    holders: Mutex<HashMap<u64, Vec<u32>>>,
}

impl Folders {
    pub fn new(keepers: Vec<u32>) -> Self {
        Folders { keepers, holders: Mutex::default() }
    }

    /// Notes that a rank's folder has these packs. Returns false if that is rank 0's folder.
    pub fn add(&self, rank: u32, packs: impl Iterator<Item = u64>) -> bool {
        let Some(&keeper @ 1..) = self.keepers.get(rank as usize) else { return false };
        let mut holders = self.holders.lock();
        packs.for_each(|pack| holders.entry(pack).or_default().push(keeper));
        true
    }

    /// A keeper whose folder has the pack.
    pub fn holder(&self, pack: u64) -> Option<u32> {
        self.holders.lock().get(&pack)?.first().copied()
    }

    /// Forgets some packs, and returns them with their keepers.
    pub fn extract(&self, goes: impl Fn(u64) -> bool) -> Vec<(u64, Vec<u32>)> {
        self.holders.lock().extract_if(|pack, _| goes(*pack)).collect()
    }
}

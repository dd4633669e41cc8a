//! Keeps a database in step with the journal: the writer's recovery, and a reader's following.

pub(super) mod closed;
pub(super) mod salvage;
mod scratch;
pub(super) mod trees;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use self::closed::Condition;
use self::scratch::Scratch;
use self::trees::Trees;
use super::fs::dir::RunDir;
use super::fs::seam::{Disk, FileSystem};
use super::journal::Reader;
use crate::error::IoContext;
use crate::format::codec::Record;
use crate::format::records::{Entry, Head};
use crate::store::journal::last_entry;
use crate::{Error, Result};

/// sled hangs once it meets a full disk, so it gets nothing to write with less room than this.
const HEADROOM_BYTES: u64 = 32 << 20;
/// How much more space than the journal sled may need for the same records.
const GROWTH: u64 = 4;
/// Waste below this is not worth a rebuild.
const SLACK_BYTES: u64 = 256 << 10;
/// How much of the journal goes into one transaction while catching up.
const TRANSACTION_BYTES: usize = 4 << 20;

/// A database and the run that it mirrors.
pub(crate) struct Index {
    pub trees: Trees,
    /// Set for a private database. It is removed after the trees are dropped.
    scratch: Option<Scratch>,
    dir: RunDir,
    run: u64,
    /// Set when an entry was committed but could not be applied.
    behind: bool,
    /// How many committed entries the journal lacked when it was last read.
    pub missing_entries: u64,
}

/// What the writer found in the journal.
pub(crate) struct Recovered {
    pub head: Head,
    pub image_bytes: u64,
    pub missing_entries: u64,
}

impl Index {
    /// Builds a database in a scratch folder, writing nothing in the run.
    pub fn private(dir: &RunDir, run: u64) -> Result<Self> {
        let scratch = Scratch::create(room_for(Reader::open(dir, run)?.len()))?;
        let trees = Trees::open(&scratch.database(), true)?;
        let mut index = Index::new(trees, Some(scratch), dir, run);
        index.follow()?;
        Ok(index)
    }

    /// Checks the whole journal, then brings `db/` up to it, rebuilding it if it is not whole.
    pub fn recover(dir: &RunDir, run: u64) -> Result<(Self, Recovered)> {
        let mut reader = Reader::open(dir, run)?;
        let mut image_bytes = 0;
        while reader.next()?.is_some() {
            if reader.head.sequence <= reader.image_end() {
                image_bytes = reader.head.end;
            }
        }
        let missing_entries = last_entry::missing_entries(dir, &reader, last_entry::read(dir, run))?;
        let recovered = Recovered { head: reader.head, image_bytes, missing_entries };

        let path = dir.path(RunDir::DB);
        if !dir.fs.free_bytes(&dir.root).is_ok_and(|free| free >= room_for(reader.len())) {
            return Ok((Self::elsewhere(dir, run)?, recovered));
        }
        if closed::condition(&path) == Condition::Unchanged
            && let Ok(trees) = Trees::open(&path, false)
        {
            let applied = trees.applied.as_ref();
            if applied.is_none_or(|applied| applied.run == run) && trees.is_whole() {
                reader.check_reaches(applied.map_or(0, |applied| applied.head.sequence))?;
                let mut index = Index::new(trees, None, dir, run);
                if index.catch_up().unwrap_or(false) {
                    return Ok((index, recovered));
                }
            }
        }
        Ok((Self::rebuilt(dir, run)?, recovered))
    }

    /// A new `db/`, or a private database where that cannot be had.
    pub fn rebuilt(dir: &RunDir, run: u64) -> Result<Self> {
        let in_place = || {
            let path = dir.path(RunDir::DB);
            remove_database(&path)?;
            if dir.fs.free_bytes(&dir.root).doing("measure", &dir.root)? < room_for(Reader::open(dir, run)?.len()) {
                return Err(Error::DiskFull { path });
            }
            let mut index = Index::new(Trees::open(&path, false)?, None, dir, run);
            index.catch_up()?;
            Ok(index)
        };
        in_place().or_else(|_| Self::elsewhere(dir, run))
    }

    /// A writer's private database. `db/` is still needed for the note of the last entry.
    fn elsewhere(dir: &RunDir, run: u64) -> Result<Self> {
        let _ = std::fs::create_dir(dir.path(RunDir::DB));
        Self::private(dir, run)
    }

    /// Deletes sled's files in the run if these trees are elsewhere, and says whether there were any.
    pub fn remove_unused_files(&self) -> bool {
        let path = self.dir.path(RunDir::DB);
        let unused = closed::files(&path).ok().filter(|_| self.scratch.is_some()).unwrap_or_default();
        unused.iter().filter(|name| std::fs::remove_file(path.join(name)).is_ok()).count() > 0
    }

    /// Whether the trees can answer queries.
    pub fn is_usable(&self) -> bool {
        !self.behind && !self.trees.has_failed()
    }

    /// Whether the journal still ends where the trees do.
    pub fn is_current(&self) -> bool {
        let Some(applied) = &self.trees.applied else { return false };
        Reader::open(&self.dir, self.run)
            .is_ok_and(|mut reader| reader.len() == applied.head.end && reader.seek(&applied.head).unwrap_or(false))
    }

    fn new(trees: Trees, scratch: Option<Scratch>, dir: &RunDir, run: u64) -> Self {
        Index { trees, scratch, dir: dir.clone(), run, behind: false, missing_entries: 0 }
    }

    /// Applies what the journal has gained, starting over if it is no longer the same journal.
    pub fn follow(&mut self) -> Result<()> {
        // A recovering writer cuts a torn tail and writes over it. Read across that moment, the
        // journal can look damaged, but not twice.
        if !self.is_usable() || !self.catch_up().or_else(|_| self.catch_up())? {
            *self = Self::private(&self.dir, self.run)?;
        }
        Ok(())
    }

    /// Applies the entry that the writer has just committed. A failure only marks the index.
    pub fn apply_committed(&mut self, entry: Record<Entry>, head: Head) {
        self.behind = self.behind || self.apply(&[entry], head).is_err();
    }

    /// Notes that the same contents now end at `head`, in a new generation, or at an unknown place.
    pub fn move_to(&mut self, head: Option<Head>) {
        self.behind = self.behind || head.is_none_or(|head| self.apply(&[], head).is_err());
    }

    /// Rebuilds a database that is far larger than its image, since sled is slow to reuse space.
    /// A failure leaves one that works.
    pub fn shrink(&mut self, image_bytes: u64) {
        if bytes_on_disk(self.trees.path()) <= SLACK_BYTES + image_bytes.saturating_mul(GROWTH) {
            return;
        }
        // A stand-in lets the old database close before another takes its path.
        let Ok(private) = Self::private(&self.dir, self.run) else { return };
        *self = private;
        if let Ok(rebuilt) = Self::rebuilt(&self.dir, self.run) {
            *self = rebuilt;
        }
        release_freed_memory();
    }

    /// Returns false if the journal does not continue these trees.
    fn catch_up(&mut self) -> Result<bool> {
        // Read first, so that it cannot name an entry that is newer than the journal read next.
        let committed = last_entry::read(&self.dir, self.run);
        let mut reader = Reader::open(&self.dir, self.run)?;
        if let Some(applied) = &self.trees.applied
            && !reader.seek(&applied.head)?
        {
            return Ok(false);
        }
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = reader.next()? {
            bytes += entry.bytes().len();
            entries.push(entry);
            if bytes >= TRANSACTION_BYTES {
                self.apply(&std::mem::take(&mut entries), reader.head)?;
                bytes = 0;
            }
        }
        self.missing_entries = last_entry::missing_entries(&self.dir, &reader, committed)?;
        if !entries.is_empty() || self.trees.applied.is_none() {
            self.apply(&entries, reader.head)?;
        }
        Ok(true)
    }

    fn apply(&mut self, entries: &[Record<Entry>], head: Head) -> Result<()> {
        let fs: &dyn FileSystem = if self.scratch.is_some() { &Disk } else { &*self.dir.fs };
        let path = self.trees.path();
        let bytes = entries.iter().map(|entry| entry.bytes().len() as u64).sum();
        if fs.free_bytes(path).doing("measure", path)? < room_for(bytes) {
            self.behind = true;
            return Err(Error::DiskFull { path: path.to_owned() });
        }
        self.trees.apply(self.run, entries, head)
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        // Trees that fell behind are being replaced, so their folder is already another database's.
        // So may be the folder of a run that is gone.
        self.trees.reusable = self.trees.reusable && !self.behind && self.dir.check_present().is_ok();
    }
}

pub(crate) fn room_for(journal_bytes: u64) -> u64 {
    HEADROOM_BYTES + journal_bytes.saturating_mul(GROWTH)
}

/// glibc otherwise keeps the closed databases' page tables resident, which are megabytes each.
fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call is thread-safe, and touches only freed memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn bytes_on_disk(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_on_disk(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}

/// Moves the folder aside first: an orphan that holds it, or a kill, must not leave half of it.
fn remove_database(path: &Path) -> Result<()> {
    let old = path.with_extension("old");
    let _ = std::fs::remove_dir_all(&old);
    match std::fs::rename(path, &old).doing("replace", path) {
        Ok(()) | Err(Error::NotFound { .. }) => {}
        Err(error) => return Err(error),
    }
    let _ = std::fs::remove_dir_all(&old);
    Ok(())
}

//! Keeps trees in step with the journal.
//!
//! Every handle starts with trees in memory. A writer then moves to sled's, in `db/`, and comes back if those fail.

pub(super) mod closed;
pub(super) mod db_folder;
pub(super) mod salvage;
mod sled_trees;
pub(super) mod trees;

use self::trees::Trees;
use super::fs::dir::RunDir;
use super::journal::Reader;
use crate::error::IoContext;
use crate::format::codec::Record;
use crate::format::records::{Entry, Head};
use crate::store::journal::last_entry;
use crate::{Error, Result};

/// How much of the journal is applied at once while catching up.
const BATCH_BYTES: usize = 256 << 10;

/// Trees and the run that they mirror.
pub(crate) struct Index {
    pub trees: Trees,
    dir: RunDir,
    run: u64,
    /// Set when an entry was committed but could not be applied.
    behind: bool,
    /// How many committed entries the journal lacked when it was last read.
    pub missing_entries: u64,
    /// Where the journal's opening image ends, if these trees were built from it.
    pub image_bytes: u64,
}

impl Index {
    /// Checks the whole journal, and builds trees from it. Nothing is written.
    pub fn in_memory(dir: &RunDir, run: u64) -> Result<Self> {
        let mut index = Index::new(Trees::in_memory(dir.path(RunDir::JOURNAL)), dir, run);
        index.catch_up_twice().and_then(|continued| if continued { Ok(index) } else { Self::in_memory(dir, run) })
    }

    fn new(trees: Trees, dir: &RunDir, run: u64) -> Self {
        Index { trees, dir: dir.clone(), run, behind: false, missing_entries: 0, image_bytes: 0 }
    }

    /// The place in the journal that the trees have reached.
    pub fn head(&self) -> Option<Head> {
        self.trees.applied.as_ref().map(|applied| applied.head)
    }

    /// Whether the trees can answer queries.
    pub fn is_usable(&self) -> bool {
        !self.behind && !self.trees.has_failed()
    }

    /// Whether the journal still ends where the trees do.
    pub fn is_current(&self) -> bool {
        let Some(head) = self.head() else { return false };
        Reader::open(&self.dir, self.run)
            .is_ok_and(|mut reader| reader.len() == head.end && reader.seek(&head).unwrap_or(false))
    }

    /// Applies what the journal has gained, starting over if it is no longer the same journal.
    pub fn follow(&mut self) -> Result<()> {
        if !self.is_usable() || !self.catch_up_twice()? {
            *self = Self::in_memory(&self.dir, self.run)?;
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

    /// A recovering writer cuts a torn tail and writes over it. Read across that moment, the journal can look damaged,
    /// but not twice.
    fn catch_up_twice(&mut self) -> Result<bool> {
        self.catch_up().or_else(|_| self.catch_up())
    }

    /// Returns false if the journal does not continue these trees.
    pub fn catch_up(&mut self) -> Result<bool> {
        // Read first, so that it cannot name an entry that is newer than the journal read next.
        let committed = last_entry::read(&self.dir, self.run);
        let mut reader = Reader::open(&self.dir, self.run)?;
        if let Some(head) = self.head()
            && !reader.seek(&head)?
        {
            return Ok(false);
        }
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = reader.next()? {
            if reader.head.sequence <= reader.image_end() {
                self.image_bytes = reader.head.end;
            }
            bytes += entry.bytes().len();
            entries.push(entry);
            if bytes >= BATCH_BYTES {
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
        if self.trees.is_in_sled() {
            let (path, bytes) = (self.dir.path(RunDir::DB), entries.iter().map(|it| it.bytes().len() as u64).sum());
            if self.dir.fs.free_bytes(&path).doing("measure", &path)? < db_folder::room_for(bytes) {
                self.behind = true;
                return Err(Error::DiskFull { path });
            }
        }
        self.trees.apply(self.run, entries, head)
    }
}

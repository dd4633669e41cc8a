//! The writer's `db/`: opens sled's files if they can be trusted, and makes them anew if not.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::trees::Trees;
use super::{Index, closed};
use crate::Result;
use crate::store::fs::dir::RunDir;
use crate::store::fs::process::claim_sled;
use crate::store::journal::{Reader, last_entry};

/// sled hangs once it meets a full disk, so it gets nothing to write with less room than this.
const HEADROOM_BYTES: u64 = 32 << 20;
/// How much more space than the journal sled may need for the same records.
const GROWTH: u64 = 4;
/// Waste below this is not worth a rebuild.
const SLACK_BYTES: u64 = 256 << 10;
/// Each failure of sled leaks a database, so the next try waits this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub(crate) struct DbFolder {
    dir: RunDir,
    run: u64,
    path: PathBuf,
    /// The checksum that the last clean close noted, for as long as sled has not opened the files.
    noted: Option<u64>,
    failed_at: Option<Instant>,
}

impl DbFolder {
    /// Takes the folder over, which marks the run as not closed.
    pub fn claim(dir: &RunDir, run: u64) -> Self {
        let path = dir.path(RunDir::DB);
        // The note of the last entry needs it, even if sled never does.
        let _ = fs::create_dir(&path);
        DbFolder { dir: dir.clone(), run, noted: closed::withdraw(&path), path, failed_at: None }
    }

    /// Whether a clean close vouches for the files.
    pub fn was_closed(&self) -> bool {
        self.noted.is_some()
    }

    /// Trees in sled that have caught up with the journal, or `None` if they cannot be had now.
    ///
    /// It fails only if the old trees have seen entries that the journal lacks.
    pub fn open(&mut self) -> Result<Option<Index>> {
        if !claim_sled() || self.failed_at.is_some_and(|time| time.elapsed() < PAUSE_AFTER_FAILURE) {
            return Ok(None);
        }
        let Ok(mut journal) = Reader::open(&self.dir, self.run) else { return Ok(None) };
        if !self.dir.fs.free_bytes(&self.dir.root).is_ok_and(|free| free >= room_for(journal.len())) {
            return Ok(None);
        }
        if self.noted.take().is_some_and(|noted| closed::matches(&self.path, noted))
            && let Ok(trees) = Trees::in_sled(&self.path)
            && trees.applied.as_ref().is_none_or(|applied| applied.run == self.run)
            && trees.is_whole()
        {
            let mut index = Index::new(trees, &self.dir, self.run);
            if index.catch_up().unwrap_or(false) {
                return Ok(Some(index));
            }
            while let Ok(Some(_)) = journal.next() {}
            if let Err(error) = journal.check_reaches(index.head().map_or(0, |head| head.sequence)) {
                self.close(index);
                return Err(error);
            }
        }
        let rebuilt = self.clear().then(|| Trees::in_sled(&self.path).ok()).flatten();
        let mut index = rebuilt.map(|trees| Index::new(trees, &self.dir, self.run));
        index.take_if(|index| index.catch_up().is_err());
        self.failed_at = index.is_none().then(Instant::now);
        Ok(index)
    }

    /// Whether sled's files are far larger than the records, since sled is slow to reuse space.
    pub fn is_bloated(&self, image_bytes: u64) -> bool {
        bytes_on_disk(&self.path) > SLACK_BYTES + image_bytes.saturating_mul(GROWTH)
    }

    /// Deletes sled's files, which must not be in use, and says whether there were any.
    pub fn remove_files(&mut self) -> bool {
        self.noted = None;
        let files = closed::files(&self.path).unwrap_or_default();
        files.iter().filter(|name| fs::remove_file(self.path.join(name)).is_ok()).count() > 0
    }

    /// Closes the writer's trees, and notes that the run was closed.
    pub fn close(&mut self, index: Index) {
        let (usable, in_sled) = (index.is_usable(), index.trees.is_in_sled());
        let reusable = index.trees.close() && usable;
        // The folder of a run that is gone may be another run's.
        if self.dir.check_present().is_ok() {
            let _ = match (in_sled, reusable) {
                (true, true) => closed::note(&self.path),
                _ => closed::restore(&self.path, self.noted),
            };
        }
    }

    /// Moves the folder aside first: an orphan that holds it, or a kill, must not leave half of it.
    fn clear(&self) -> bool {
        let old = self.path.with_extension("old");
        let _ = fs::remove_dir_all(&old);
        let cleared = self.dir.check_present().is_ok() && (fs::rename(&self.path, &old).is_ok() || !self.path.exists());
        let cleared = cleared && fs::create_dir(&self.path).is_ok();
        let _ = fs::rename(old.join(last_entry::NAME), self.path.join(last_entry::NAME));
        let _ = fs::remove_dir_all(&old);
        cleared
    }
}

pub(super) fn room_for(journal_bytes: u64) -> u64 {
    HEADROOM_BYTES + journal_bytes.saturating_mul(GROWTH)
}

fn bytes_on_disk(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_on_disk(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}

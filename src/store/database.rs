//! The rows of an open run, and what this process may do with them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{OnceLock, Weak};

use parking_lot::Mutex;

use super::batch::Batch;
use super::blobs::BlobOptions;
use super::fs::dir::RunDir;
use super::fs::lock::WriterLock;
use super::fs::process::check_process;
use super::index::Index;
use super::index::salvage::unknown_packs;
use super::index::trees::View;
use super::journal::Reader;
use super::writer::{Shared, Writer};
use crate::format::records;
use crate::format::tables::PACKS;
use crate::store::journal::last_entry;
use crate::{Error, Result, Warning};

/// Holds events in memory between journal entries.
pub(crate) trait Buffered: Send + Sync {
    /// Moves everything that is held into `batch`. It must not call the store.
    fn drain(&self, batch: &mut Batch);
}

enum Role {
    Reader,
    /// A rank above 0. It reads as a reader does, trains beside the writer, and writes packs for it.
    Follower {
        rank: u32,
    },
    Writer(Box<Mutex<Writer>>),
}

pub(crate) struct Database {
    pub(super) shared: Shared,
    role: Role,
    buffered: OnceLock<Weak<dyn Buffered>>,
    /// How many committed entries the journal lacked when the run was opened.
    missing_entries: u64,
}

impl Database {
    /// Makes `db/` anew from the journal.
    pub fn create_trees(dir: &RunDir, run: u64) -> Result<()> {
        Index::rebuilt(dir, run).map(drop)
    }

    pub fn open_writer(dir: RunDir, run: u64, lock: WriterLock, blob_options: BlobOptions) -> Result<Self> {
        let dir = dir.holding(run);
        let (index, recovered) = Index::recover(&dir, run)?;
        // Tools that copy or archive a run often leave out empty folders.
        for name in [RunDir::PACKS, RunDir::INBOX] {
            dir.create_dirs(&dir.path(name))?;
        }
        let (shared, missing_entries) = (Shared::new(dir, run, blob_options, index), recovered.missing_entries);
        let writer = Writer::new(&shared, lock, recovered);
        let (clean, role) = (writer.is_clean(), Role::Writer(Box::new(Mutex::new(writer))));
        let db = Database { shared, role, buffered: OnceLock::new(), missing_entries };
        if missing_entries > 0 {
            // Only the missing entries may have named them.
            db.write(db.read(|view| unknown_packs(view, db.dir()))?)?;
        } else if clean {
            // Until the torn tail is durably gone, an entry in it could still turn up and need its packs.
            db.remove_debris()?;
        }
        Ok(db)
    }

    pub fn open_reader(dir: RunDir, run: u64) -> Result<Self> {
        Self::follow(dir, run, Role::Reader, BlobOptions::default())
    }

    pub fn open_follower(dir: RunDir, run: u64, rank: u32, blob_options: BlobOptions) -> Result<Self> {
        Self::follow(dir, run, Role::Follower { rank }, blob_options)
    }

    fn follow(dir: RunDir, run: u64, role: Role, blob_options: BlobOptions) -> Result<Self> {
        let dir = dir.holding(run);
        let index = Index::private(&dir, run)?;
        let (missing_entries, shared) = (index.missing_entries, Shared::new(dir, run, blob_options, index));
        Ok(Database { shared, role, buffered: OnceLock::new(), missing_entries })
    }

    /// What the user should hear if the journal lacked committed entries when the run was opened.
    pub fn opening_warning(&self) -> Result<Option<Warning>> {
        let (path, entries) = (self.root().to_owned(), self.missing_entries);
        let checkpoint = (entries > 0).then(|| self.summary()).transpose()?.map(|summary| summary.checkpoint);
        Ok(checkpoint.map(|checkpoint| Warning::JournalBehind { path, entries, checkpoint }))
    }

    /// What a listing shows of the run, as of the last entry.
    pub fn summary(&self) -> Result<records::Summary> {
        self.read(|view| Ok(view.summary()))
    }

    pub fn dir(&self) -> &RunDir {
        &self.shared.dir
    }

    pub fn root(&self) -> &Path {
        &self.shared.dir.root
    }

    pub fn is_writer(&self) -> bool {
        matches!(self.role, Role::Writer(_))
    }

    pub fn rank(&self) -> u32 {
        if let Role::Follower { rank } = self.role { rank } else { 0 }
    }

    /// Whether it is the writer, or one of its followers.
    pub fn trains(&self) -> bool {
        !matches!(self.role, Role::Reader)
    }

    /// Names the buffer whose contents go into every entry.
    pub fn set_buffered(&self, buffered: Weak<dyn Buffered>) {
        let _ = self.buffered.set(buffered);
    }

    /// Fails in a forked child, where any lock may be held by a thread that is not there.
    pub fn check_process(&self) -> Result<()> {
        check_process(self.root())
    }

    pub fn check_open(&self) -> Result<()> {
        self.check_process()?;
        if self.shared.index.read().is_some() { Ok(()) } else { Err(self.closed()) }
    }

    pub fn check_trains(&self) -> Result<()> {
        self.check_open()?;
        if self.trains() { Ok(()) } else { Err(Error::ReadOnly { path: self.root().to_owned() }) }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.check_trains()?;
        match self.rank() {
            0 => Ok(()),
            rank => Err(Error::Invalid(format!("only rank 0 can make this change to a run, and this is rank {rank}"))),
        }
    }

    /// Runs a query on the last committed state. A reader first catches up with the journal.
    ///
    /// The query must not call the store. It runs again if the trees fail under it.
    pub fn read<T>(&self, mut query: impl FnMut(View<'_>) -> Result<T>) -> Result<T> {
        self.check_process()?;
        for _ in 0..3 {
            self.refresh()?;
            let index = self.shared.index.read();
            let index = index.as_ref().ok_or_else(|| self.closed())?;
            let outcome = index.is_usable().then(|| index.trees.read(&mut query));
            if let Some(outcome) = outcome.filter(|_| index.is_usable()) {
                return outcome;
            }
        }
        // The journal was whole each time, so this is no damage, which a resume would answer by going back.
        Err(Error::Internal { path: self.root().to_owned(), detail: "db/ fails each time it is rebuilt".into() })
    }

    /// Commits `batch`, with all events so far.
    pub fn write(&self, batch: Batch) -> Result<()> {
        self.check_writable()?;
        self.with_writer(|writer| {
            if let Some(buffered) = self.buffered.get().and_then(Weak::upgrade) {
                buffered.drain(&mut writer.backlog);
            }
            writer.write(&self.shared, batch)
        })
    }

    /// Commits the events so far. A reader has none.
    pub fn flush(&self) -> Result<()> {
        if self.is_writer() { self.write(Batch::default()) } else { Ok(()) }
    }

    /// Starts a new generation of the journal now, without waiting for it to double.
    pub fn compact_journal(&self) -> Result<()> {
        self.with_writer(|writer| writer.restore_index(&self.shared).and_then(|()| writer.new_generation(&self.shared)))
    }

    /// The error for a record that passed its checksum but makes no sense.
    pub fn malformed(&self, detail: &str) -> Error {
        Error::damaged(self.dir().path(RunDir::JOURNAL), detail)
    }

    /// Reads every entry again, and returns the journal's size.
    pub fn check_journal(&self) -> Result<u64> {
        let Shared { dir, run, .. } = &self.shared;
        let committed = last_entry::read(dir, *run);
        let mut reader = Reader::open(dir, *run)?;
        while reader.next()?.is_some() {}
        last_entry::missing_entries(dir, &reader, committed)?;
        // Without the last_entry, this could be a seal that a power cut tore.
        if reader.bad_seal && reader.head.sequence == committed {
            return Err(Error::damaged(
                dir.path(RunDir::JOURNAL),
                "its last seal fails its checksum, which loses nothing",
            ));
        }
        Ok(reader.head.end)
    }

    /// Releases the database, then the lock. Later calls fail.
    pub fn close(&self) {
        let writer = if let Role::Writer(writer) = &self.role { Some(writer.lock()) } else { None };
        drop(self.shared.index.write().take());
        writer.into_iter().for_each(|mut writer| writer.close());
    }

    fn refresh(&self) -> Result<()> {
        let fresh = |index: &Index| index.is_usable() && (self.is_writer() || index.is_current());
        if self.shared.index.read().as_ref().is_none_or(fresh) {
            Ok(())
        } else if self.is_writer() {
            self.with_writer(|writer| writer.restore_index(&self.shared))
        } else {
            self.shared.index.write().as_mut().map_or(Ok(()), Index::follow)
        }
    }

    fn with_writer<T>(&self, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let Role::Writer(writer) = &self.role else { return Err(Error::ReadOnly { path: self.root().to_owned() }) };
        let mut writer = writer.lock();
        self.check_open().and_then(|()| work(&mut writer))
    }

    /// Unlinks the files of commits that never finished.
    fn remove_debris(&self) -> Result<()> {
        let dir = self.dir();
        let known: HashSet<u64> = self.read(|view| view.range(PACKS, ..).map(|row| Ok(row?.0)).collect())?;
        dir.pack_ids().into_iter().filter(|id| !known.contains(id)).for_each(|id| dir.discard_pack(id));
        let _ = dir.fs.remove(&dir.draft(RunDir::JOURNAL));
        Ok(())
    }

    fn closed(&self) -> Error {
        Error::Closed { path: self.root().to_owned() }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            self.close();
        } else {
            // These are the parent's: its database, its scratch folder, its unfinished packs.
            std::mem::forget((self.shared.index.get_mut().take(), std::mem::replace(&mut self.role, Role::Reader)));
        }
    }
}

//! The rows of an open run, and what this process may do with them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{OnceLock, Weak};

use parking_lot::{Mutex, RwLock};

use super::batch::Batch;
use super::blobs::BlobOptions;
use super::fs::dir::RunDir;
use super::fs::format_file::Format;
use super::fs::lock::WriterLock;
use super::fs::process::Process;
use super::index::Index;
use super::index::db_folder::DbFolder;
use super::index::salvage::unknown_packs;
use super::index::trees::View;
use super::journal::Reader;
use super::writer::{SMALL_JOURNAL_BYTES, Shared, Writer};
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
    pub missing_entries: u64,
    /// The format that `FORMAT` named when the run was opened.
    opened_format: u32,
    process: Process,
    /// A flag of its own, since `log` checks it, and must not wait for the trees.
    closed: AtomicBool,
}

impl Database {
    /// Without a `lock`, the caller must hold it.
    pub fn open_writer(dir: RunDir, run: u64, lock: Option<WriterLock>, blob_options: BlobOptions) -> Result<Self> {
        let dir = dir.holding(run);
        let mut index = Index::in_memory(&dir, run)?;
        let (missing_entries, image_bytes) = (index.missing_entries, index.image_bytes);
        // Tools that copy or archive a run often leave out empty folders.
        for name in [RunDir::PACKS, RunDir::INBOX] {
            dir.create_dirs(&dir.path(name))?;
        }
        let mut folder = DbFolder::claim(&dir, run);
        // Without the note of the last entry, only the old trees can tell whether the journal has lost its end.
        let needs_trees = last_entry::read(&dir, run) == 0 && folder.was_closed();
        if (needs_trees || index.head().is_some_and(|head| head.end <= SMALL_JOURNAL_BYTES))
            && let Some(in_sled) = folder.open()?
        {
            index = in_sled;
        }
        let (index, db_folder) = (RwLock::new(Some(index)), Some(Mutex::new(folder)));
        let shared = Shared { dir, run, blob_options, index, known: Mutex::default(), db_folder };
        let writer = Writer::new(&shared, lock, image_bytes)?;
        let (clean, role) = (writer.is_clean(), Role::Writer(Box::new(Mutex::new(writer))));
        let db = Database::new(shared, role, missing_entries);
        if missing_entries > 0 {
            // Only the missing entries may have named them.
            db.write(db.read(|view| unknown_packs(view, db.dir()))?)?;
        } else if clean {
            // Until the torn tail is durably gone, an entry in it could still turn up and need its packs.
            db.remove_debris()?;
        }
        Ok(db)
    }

    pub fn open_reader(dir: RunDir, format: Format) -> Result<Self> {
        let mut db = Self::follow(dir, format.run, Role::Reader, BlobOptions::default())?;
        db.opened_format = format.version;
        Ok(db)
    }

    pub fn open_follower(dir: RunDir, run: u64, rank: u32, blob_options: BlobOptions) -> Result<Self> {
        Self::follow(dir, run, Role::Follower { rank }, blob_options)
    }

    fn follow(dir: RunDir, run: u64, role: Role, blob_options: BlobOptions) -> Result<Self> {
        let dir = dir.holding(run);
        let index = Index::in_memory(&dir, run)?;
        let (missing_entries, index) = (index.missing_entries, RwLock::new(Some(index)));
        let shared = Shared { dir, run, blob_options, index, known: Mutex::default(), db_folder: None };
        Ok(Database::new(shared, role, missing_entries))
    }

    fn new(shared: Shared, role: Role, missing_entries: u64) -> Self {
        let (buffered, process, closed) = (OnceLock::new(), Process::this(), AtomicBool::new(false));
        Database { shared, role, buffered, missing_entries, opened_format: records::FORMAT, process, closed }
    }

    /// Brings `db/` up to date and moves the writer's trees there, unless they are there. Nothing waits for it.
    pub fn move_to_sled(&self) {
        let Some(folder) = self.shared.db_folder.as_ref().filter(|_| !self.shared.is_in_sled()) else { return };
        let mut folder = folder.lock();
        if self.check_open().is_ok()
            && !self.shared.is_in_sled()
            && let Ok(Some(index)) = folder.open()
        {
            let _ = self.with_writer(|writer| {
                writer.adopt(&self.shared, index);
                Ok(())
            });
        }
    }

    /// Deletes sled's files if the trees are not there, and says whether there were any.
    pub fn remove_unused_files(&self) -> bool {
        self.shared
            .db_folder
            .as_ref()
            .map(Mutex::lock)
            .is_some_and(|mut it| !self.shared.is_in_sled() && it.remove_files())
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

    /// The place in the journal that queries see.
    pub fn head(&self) -> Result<records::Head> {
        self.read(|view| view.head().ok_or_else(|| self.shared.closed()))
    }

    pub fn run_id(&self) -> u64 {
        self.shared.run
    }

    pub fn opened_format(&self) -> u32 {
        self.opened_format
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

    /// Fails in a child that was forked from the process that opened it.
    pub fn check_process(&self) -> Result<()> {
        self.process.check(self.root())
    }

    pub fn check_open(&self) -> Result<()> {
        self.check_process()?;
        if self.closed.load(SeqCst) { Err(self.shared.closed()) } else { Ok(()) }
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
            let index = index.as_ref().ok_or_else(|| self.shared.closed())?;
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
        self.write_entry(batch, false)
    }

    /// As [`Database::write`], for a trainer's last entry. It leaves the run small, as far as the disk allows.
    pub fn write_last(&self, batch: Batch) -> Result<()> {
        self.write(batch)?;
        // Neither failure loses anything.
        let _ = self.write_entry(Batch::default(), true);
        let _ = self.with_writer(|writer| writer.tidy(&self.shared));
        Ok(())
    }

    fn write_entry(&self, mut batch: Batch, pack_all: bool) -> Result<()> {
        self.check_writable()?;
        batch.seal()?;
        self.with_writer(|writer| {
            if let Some(buffered) = self.buffered.get().and_then(Weak::upgrade) {
                buffered.drain(&mut writer.backlog);
            }
            writer.write(&self.shared, batch, pack_all)
        })
    }

    /// Commits the events so far. A reader has none.
    pub fn flush(&self) -> Result<()> {
        if self.is_writer() { self.write(Batch::default()) } else { Ok(()) }
    }

    /// Starts a new generation of the journal now, without waiting for it to double.
    pub fn compact_journal(&self) -> Result<()> {
        self.with_writer(|writer| writer.new_generation(&self.shared))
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
        reader.read_through()?;
        last_entry::missing_entries(dir, &reader, committed)?;
        // Without the note of the last entry, this could be a seal that a power cut tore.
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
        // This waits for a move to sled.
        drop(self.shared.db_folder.as_ref().map(Mutex::lock));
        let mut writer = if let Role::Writer(writer) = &self.role { Some(writer.lock()) } else { None };
        if self.closed.swap(true, SeqCst) {
            return;
        }
        writer.iter_mut().for_each(|writer| writer.move_to_sled_if_quick(&self.shared));
        let index = self.shared.index.write().take();
        if let Some((index, mut folder)) = index.zip(self.shared.db_folder.as_ref().and_then(Mutex::try_lock)) {
            folder.close(index);
        }
        writer.iter_mut().for_each(|writer| writer.close());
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
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            self.close();
        } else {
            // These are the parent's: its database and its unfinished packs.
            std::mem::forget((self.shared.index.get_mut().take(), std::mem::replace(&mut self.role, Role::Reader)));
        }
    }
}

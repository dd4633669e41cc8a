//! The writer's side of a store: from a batch to a committed, applied journal entry.

use parking_lot::{Mutex, RwLock};

use super::attachments::Attachments;
use super::batch::Batch;
use super::blobs::BlobOptions;
use super::blobs::known::Known;
use super::blobs::packs::PackWriter;
use super::fs::dir::RunDir;
use super::fs::lock::WriterLock;
use super::index::Index;
use super::index::db_folder::DbFolder;
use super::index::trees::View;
use super::journal;
use super::journal::Appender;
use crate::format::codec::Record;
use crate::format::now_ms;
use crate::format::records::Entry;
use crate::store::journal::last_entry;
use crate::{Error, Result};

/// rkyv's offsets have 32 bits.
const MAX_ENTRY_BYTES: usize = 1 << 30;
/// A journal below this size is not worth a new generation.
const MIN_GENERATION_BYTES: u64 = 256 << 10;
/// sled takes a journal up to this size in so short a time that a caller may wait for it.
pub(super) const SMALL_JOURNAL_BYTES: u64 = 2 * MIN_GENERATION_BYTES;

/// What the writer shares with the threads that query.
pub(super) struct Shared {
    pub dir: RunDir,
    pub run: u64,
    pub blob_options: BlobOptions,
    /// `None` once closed.
    pub index: RwLock<Option<Index>>,
    pub known: Mutex<Known>,
    /// Set in a writer. Whoever waits for it must not hold the writer.
    pub db_folder: Option<Mutex<DbFolder>>,
}

impl Shared {
    /// Runs a query on the trees as they are.
    pub fn read<T>(&self, query: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        self.index.read().as_ref().ok_or_else(|| self.closed())?.trees.read(query)
    }

    pub fn is_in_sled(&self) -> bool {
        self.index.read().as_ref().is_some_and(|index| index.trees.is_in_sled())
    }

    pub fn closed(&self) -> Error {
        Error::Closed { path: self.dir.root.clone() }
    }
}

pub(super) struct Writer {
    journal: Appender,
    /// The size of the journal's opening image.
    image_bytes: u64,
    /// How much of the journal is known to hold rows that have been replaced or removed.
    dead_bytes: u64,
    /// Events that are due. They stay here until an entry takes them, however many appends fail.
    pub backlog: Batch,
    attachments: Attachments,
    /// `None` once closed, or if the caller holds the lock.
    lock: Option<WriterLock>,
}

impl Writer {
    /// `image_bytes` is the size of the journal's opening image.
    pub fn new(shared: &Shared, lock: Option<WriterLock>, image_bytes: u64) -> Result<Self> {
        let head = shared.index.read().as_ref().and_then(Index::head).ok_or_else(|| shared.closed())?;
        let attachments = shared.read(|view| Attachments::new(view, shared.blob_options.inline_limit))?;
        let mut journal = Appender::new(shared.dir.clone(), shared.run, head);
        // On a failing disk the run still opens; the next append tries this again.
        if journal.truncate_to_head().is_ok() {
            last_entry::write(&shared.dir, shared.run, journal.head.sequence);
        }
        Ok(Writer { journal, image_bytes, dead_bytes: 0, backlog: Batch::default(), attachments, lock })
    }

    pub fn close(&mut self) {
        (self.backlog, self.lock) = Default::default();
    }

    pub fn is_clean(&self) -> bool {
        self.journal.is_clean()
    }

    /// Commits the backlog and `batch`, which is sealed, as one entry. On failure, only `batch` is dropped.
    ///
    /// With `pack_all`, no chunk stays loose.
    pub fn write(&mut self, shared: &Shared, mut batch: Batch, pack_all: bool) -> Result<()> {
        if self.backlog.is_empty() && batch.is_empty() && !(pack_all && self.attachments.has_loose()) {
            return Ok(());
        }
        self.lock.as_ref().map_or(Ok(()), WriterLock::renew)?;
        let (entry, replaced_bytes) = self.prepare(shared, &mut batch, pack_all)?;
        let appended = self.journal.append(&entry);
        // An entry that could not be taken back may yet turn up, and then needs its packs.
        if appended.is_ok() || !self.journal.is_clean() {
            batch.packs.iter_mut().for_each(PackWriter::keep);
        }
        appended?;

        self.backlog = Batch::default();
        self.dead_bytes += replaced_bytes;
        last_entry::write(&shared.dir, shared.run, self.journal.head.sequence);
        self.attachments.note(&entry);
        if let Some(index) = &mut *shared.index.write() {
            index.apply_committed(entry, self.journal.head);
        }
        shared.known.lock().add(batch.placed.into_values(), true);
        if self.journal.head.end >= MIN_GENERATION_BYTES.max(2 * self.image_bytes)
            && self.new_generation(shared).is_err()
        {
            // The old generation still serves. Try again when it has doubled once more.
            self.image_bytes = self.journal.head.end;
        }
        Ok(())
    }

    /// Replaces trees that have failed or fallen behind.
    pub fn restore_index(&mut self, shared: &Shared) -> Result<()> {
        if shared.index.read().as_ref().is_some_and(|index| !index.is_usable()) {
            shared.dir.check_present()?;
            self.start_trees_anew(shared)?;
        }
        Ok(())
    }

    /// Moves to trees in sled that were built beside this writer, if the journal still continues them.
    pub fn adopt(&mut self, shared: &Shared, mut index: Index) {
        // An entry whose append failed must be gone first, or the trees could take it in.
        if self.journal.truncate_to_head().is_ok()
            && index.catch_up().unwrap_or(false)
            && index.head() == Some(self.journal.head)
        {
            let old = shared.index.write().replace(index);
            drop(old);
            last_entry::write(&shared.dir, shared.run, self.journal.head.sequence);
            release_freed_memory();
        }
    }

    /// Moves to sled now if that is quick, and nobody else is at it.
    pub fn move_to_sled_if_quick(&mut self, shared: &Shared) {
        if self.journal.head.end <= SMALL_JOURNAL_BYTES
            && !shared.is_in_sled()
            && let Some(mut folder) = shared.db_folder.as_ref().and_then(Mutex::try_lock)
            && let Ok(Some(index)) = folder.open()
        {
            self.adopt(shared, index);
        }
    }

    /// Leaves the journal and `db/` small, if a quarter of the journal or more is dead.
    pub fn tidy(&mut self, shared: &Shared) -> Result<()> {
        let len = self.journal.head.end;
        if len >= MIN_GENERATION_BYTES / 2 && self.dead_bytes >= len / 4 { self.new_generation(shared) } else { Ok(()) }
    }

    fn start_trees_anew(&mut self, shared: &Shared) -> Result<()> {
        self.journal.truncate_to_head()?;
        let new = Index::in_memory(&shared.dir, shared.run)?;
        let old = shared.index.write().replace(new);
        if old.is_some_and(|old| old.trees.is_in_sled()) {
            shared.db_folder.as_ref().and_then(Mutex::try_lock).map(|mut folder| folder.remove_files());
        }
        self.move_to_sled_if_quick(shared);
        Ok(())
    }

    /// Makes everything that the entry will refer to durable, and builds it. Also returns the size of what it replaces.
    fn prepare(&mut self, shared: &Shared, batch: &mut Batch, pack_all: bool) -> Result<(Record<Entry>, u64)> {
        if self.backlog.bytes() + batch.bytes() > MAX_ENTRY_BYTES {
            return Err(Error::Invalid("one commit's records exceed 1 GiB; commit more often".into()));
        }
        self.restore_index(shared)?;
        let stored = self.attachments.store(shared, [&self.backlog, batch], pack_all || !batch.packs.is_empty())?;
        batch.packs.extend(stored.packs);
        if !batch.packs.is_empty() {
            shared.dir.sync_dir(&shared.dir.path(RunDir::PACKS))?;
        }
        let mut summary = self.journal.head.summary;
        self.backlog.summary.iter().chain(&batch.summary).for_each(|change| change(&mut summary));
        summary.updated_ms = now_ms();

        // The backlog is copied, since it must outlive a failure.
        let mut changes = std::mem::take(&mut batch.changes);
        changes.splice(..0, stored.changes.into_iter().chain(self.backlog.changes.iter().cloned()));
        let mut entry =
            || shared.index.read().as_ref().ok_or_else(|| shared.closed())?.trees.entry(&mut changes, summary);
        entry().or_else(|_| self.restore_index(shared).and_then(|()| entry()))
    }

    /// Starts the journal again from an image of the trees, so that opening costs what is live.
    pub fn new_generation(&mut self, shared: &Shared) -> Result<()> {
        self.restore_index(shared)?;
        let old = self.journal.head;
        let head = {
            let index = shared.index.read();
            let index = index.as_ref().ok_or_else(|| shared.closed())?;
            journal::write_generation(&shared.dir, shared.run, old.sequence, |emit| {
                index.trees.image(old.summary, emit)
            })?
        };
        self.journal = Appender::new(shared.dir.clone(), shared.run, head);
        // While the records themselves are doubling, a rebuild would find little waste to drop.
        let steady = head.end < self.image_bytes.max(MIN_GENERATION_BYTES) * 3 / 2;
        (self.image_bytes, self.dead_bytes) = (head.end, 0);
        // Only a durable generation may be noted in the trees, or they could end up ahead.
        let clean = self.journal.truncate_to_head();
        if let Some(index) = &mut *shared.index.write() {
            index.move_to(clean.is_ok().then_some(head));
        }
        clean?;
        let folder = || shared.db_folder.as_ref().and_then(Mutex::try_lock);
        if steady && shared.is_in_sled() && folder().is_some_and(|folder| folder.is_bloated(head.end)) {
            // A failure leaves trees that work.
            let _ = self.start_trees_anew(shared);
        }
        Ok(())
    }
}

/// glibc otherwise keeps the closed databases' page tables resident, which are megabytes each.
fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call is thread-safe, and touches only freed memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

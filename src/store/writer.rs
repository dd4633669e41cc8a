//! The writer's side of a store: from a batch to a committed, applied journal entry.

use std::collections::{HashMap, HashSet};

use parking_lot::{Mutex, RwLock};

use super::batch::Batch;
use super::blobs::BlobOptions;
use super::blobs::packs::PackWriter;
use super::blobs::trusted::Trusted;
use super::fs::dir::RunDir;
use super::fs::lock::WriterLock;
use super::index::{Index, Recovered};
use super::journal;
use super::journal::Appender;
use crate::format::codec::Record;
use crate::format::keys::Key;
use crate::format::now_ms;
use crate::format::records::{Chunk, Entry, Extent, Hash, PackContent};
use crate::format::tables::{CHUNKS, PACKS};
use crate::store::journal::last_entry;
use crate::{Error, Result};

/// rkyv's offsets have 32 bits.
const MAX_ENTRY_BYTES: usize = 1 << 30;
/// A journal below this size is not worth a new generation.
const MIN_GENERATION_BYTES: u64 = 256 << 10;
const MAX_SHARED_PACK_BYTES: u64 = 256 << 20;

/// What the writer shares with the threads that query.
pub(super) struct Shared {
    pub dir: RunDir,
    pub run: u64,
    pub blob_options: BlobOptions,
    /// `None` once closed.
    pub index: RwLock<Option<Index>>,
    pub trusted: Mutex<Trusted>,
}

impl Shared {
    pub fn new(dir: RunDir, run: u64, blob_options: BlobOptions, index: Index) -> Self {
        Shared { dir, run, blob_options, index: RwLock::new(Some(index)), trusted: Mutex::default() }
    }
}

pub(super) struct Writer {
    journal: Appender,
    /// The size of the journal's opening image.
    image_bytes: u64,
    /// Events that are due. They stay here until an entry takes them, however many appends fail.
    pub backlog: Batch,
    /// The packs that attached chunks go to.
    open_packs: HashMap<PackContent, PackWriter>,
    /// `None` once closed.
    lock: Option<WriterLock>,
}

impl Writer {
    pub fn new(shared: &Shared, lock: WriterLock, recovered: Recovered) -> Self {
        let mut journal = Appender::new(shared.dir.clone(), shared.run, recovered.head);
        // On a failing disk the run still opens; the next append tries this again.
        if journal.truncate_to_head().is_ok() {
            last_entry::write(&shared.dir, shared.run, journal.head.sequence);
        }
        Writer {
            journal,
            image_bytes: recovered.image_bytes,
            backlog: Batch::default(),
            open_packs: HashMap::new(),
            lock: Some(lock),
        }
    }

    pub fn close(&mut self) {
        (self.backlog, self.open_packs, self.lock) = Default::default();
    }

    pub fn is_clean(&self) -> bool {
        self.journal.is_clean()
    }

    /// Commits the backlog and `batch` as one entry. On failure, only `batch` is dropped.
    pub fn write(&mut self, shared: &Shared, mut batch: Batch) -> Result<()> {
        if self.backlog.is_empty() && batch.is_empty() {
            return Ok(());
        }
        self.lock.as_ref().map_or(Ok(()), WriterLock::renew)?;
        let entry = self.prepare(shared, &mut batch).inspect_err(|_| self.open_packs.clear())?;
        let appended = self.journal.append(&entry);
        // An entry that could not be taken back may yet turn up, and then needs its packs.
        if appended.is_ok() || !self.journal.is_clean() {
            batch.packs.iter_mut().chain(self.open_packs.values_mut()).for_each(PackWriter::keep);
        }
        appended?;

        self.backlog = Batch::default();
        drop(batch);
        last_entry::write(&shared.dir, shared.run, self.journal.head.sequence);
        let chunks: Vec<(Hash, bool)> = (entry.changes.iter())
            .filter(|change| change.tree == CHUNKS.id)
            .filter_map(|change| Some((Hash::read(&mut change.key.as_slice())?, change.value.is_some())))
            .collect();
        if let Some(index) = &mut *shared.index.write() {
            index.apply_committed(entry, self.journal.head);
        }
        let mut trusted = shared.trusted.lock();
        for (hash, stored) in chunks {
            if stored { trusted.insert(hash) } else { trusted.remove(&hash) }
        }
        drop(trusted);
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
        let mut index = shared.index.write();
        if index.as_ref().is_some_and(|index| !index.is_usable()) {
            shared.dir.check_present()?;
            // Otherwise the new trees could take in an entry whose append failed.
            self.journal.truncate_to_head()?;
            *index = Some(Index::rebuilt(&shared.dir, shared.run)?);
            last_entry::write(&shared.dir, shared.run, self.journal.head.sequence);
        }
        Ok(())
    }

    /// Makes everything that the entry will refer to durable, and builds it.
    fn prepare(&mut self, shared: &Shared, batch: &mut Batch) -> Result<Record<Entry>> {
        if self.backlog.bytes() + batch.bytes() > MAX_ENTRY_BYTES {
            return Err(Error::Invalid("one commit's records exceed 1 GiB; use fewer, larger tensors".into()));
        }
        let (stored, new_pack) = self.store_attached(shared, batch)?;
        if new_pack || !batch.packs.is_empty() {
            shared.dir.sync_dir(&shared.dir.path(RunDir::PACKS))?;
        }
        let mut summary = self.journal.head.summary;
        self.backlog.summary.iter().chain(&batch.summary).for_each(|change| change(&mut summary));
        summary.updated_ms = now_ms();

        // The backlog is copied, since it must outlive a failure.
        let mut changes = std::mem::take(&mut batch.changes);
        changes.splice(..0, stored.changes.into_iter().chain(self.backlog.changes.iter().cloned()));
        let mut retried = false;
        loop {
            self.restore_index(shared)?;
            let index = shared.index.read();
            let index = index.as_ref().ok_or_else(|| Error::Closed { path: shared.dir.root.clone() })?;
            match index.trees.entry(&mut changes, summary) {
                Err(_) if !retried => retried = true,
                outcome => return outcome,
            }
        }
    }

    /// Writes and syncs attached chunks. Returns their records, and whether a pack was created.
    fn store_attached(&mut self, shared: &Shared, batch: &Batch) -> Result<(Batch, bool)> {
        self.open_packs.retain(|_, pack| pack.record.len < MAX_SHARED_PACK_BYTES);
        let (mut stored, mut new_pack) = (Batch::default(), false);
        let (mut seen, mut touched) = (HashSet::new(), HashSet::new());
        for (content, hash, bytes) in self.backlog.attached.iter().chain(&batch.attached) {
            if !seen.insert(hash) || shared.trusted.lock().contains(hash) {
                continue;
            }
            let extent = if bytes.len() <= shared.blob_options.inline_limit {
                Extent::Inline(bytes.clone())
            } else {
                touched.insert(*content);
                new_pack |= !self.open_packs.contains_key(content);
                PackWriter::for_content(&mut self.open_packs, &shared.dir, *content)?.append(bytes)?
            };
            stored.put(CHUNKS, hash, &Chunk { content: *content, planes: None, extent });
        }
        for pack in touched.iter().filter_map(|content| self.open_packs.get(content)) {
            pack.sync()?;
            stored.put(PACKS, &pack.id, &pack.record);
        }
        Ok((stored, new_pack))
    }

    /// Starts the journal again from an image of the trees, so that opening costs what is live.
    pub fn new_generation(&mut self, shared: &Shared) -> Result<()> {
        let old = self.journal.head;
        let head = {
            let index = shared.index.read();
            let Some(index) = index.as_ref().filter(|index| index.is_usable()) else { return Ok(()) };
            journal::write_generation(&shared.dir, shared.run, old.sequence, |emit| {
                index.trees.image(old.summary, emit)
            })?
        };
        self.journal = Appender::new(shared.dir.clone(), shared.run, head);
        // While the records themselves are doubling, a rebuild would find little waste to drop.
        let steady = head.end < self.image_bytes.max(MIN_GENERATION_BYTES) * 3 / 2;
        self.image_bytes = head.end;
        // Only a durable generation may be noted in the trees, or they could end up ahead.
        let clean = self.journal.truncate_to_head();
        if let Some(index) = &mut *shared.index.write() {
            index.move_to(clean.is_ok().then_some(head));
            if steady && clean.is_ok() {
                index.shrink(self.image_bytes);
            }
        }
        clean
    }
}

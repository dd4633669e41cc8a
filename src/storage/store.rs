//! An open run, as the upper layers see it.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{OnceLock, Weak};

use parking_lot::Mutex;

use super::check_process;
use super::index::Index;
use super::journal::Reader;
use super::tables::{IDS, PACKS};
use super::turns::{Turn, Turns};
use super::writer::{Placing, Shared, Writer};
use super::{Batch, RunDir, View, WriterLock, witness};
use crate::{Error, Result};

/// Holds events in memory between journal entries.
pub(crate) trait Buffered: Send + Sync {
    /// Moves everything that is held into `batch`. It must not call the store.
    fn drain(&self, batch: &mut Batch);
}

pub(crate) struct Store {
    pub(super) shared: Shared,
    /// `None` for a reader; the inner `None` once closed.
    writer: Option<Mutex<Option<Writer>>>,
    buffered: OnceLock<Weak<dyn Buffered>>,
    turns: Turns,
    /// Above 0 for a follower: a reader that trains beside the writer, and writes packs for it.
    rank: u32,
    /// How many committed entries the journal lacked when the run was opened.
    pub missing_entries: u64,
}

impl Store {
    /// Makes `db/` anew from the journal.
    pub fn create_trees(dir: &RunDir, run: u64) -> Result<()> {
        Index::rebuilt(dir, run).map(drop)
    }

    pub fn open_writer(dir: RunDir, run: u64, lock: WriterLock, placing: Placing) -> Result<Self> {
        let dir = dir.holding(run);
        let (index, recovered) = Index::recover(&dir, run)?;
        let missing_entries = recovered.missing_entries;
        // Tools that copy or archive a run often leave out empty folders.
        for name in [RunDir::PACKS, RunDir::INBOX] {
            dir.create_dirs(&dir.path(name))?;
        }
        let shared = Shared::new(dir, run, placing, index);
        let writer = Writer::new(&shared, lock, recovered);
        let settled = writer.is_settled();
        let store = Store {
            shared,
            writer: Some(Mutex::new(Some(writer))),
            buffered: OnceLock::new(),
            turns: Turns::default(),
            rank: 0,
            missing_entries,
        };
        // Until the torn tail is durably gone, an entry in it could still turn up and need its packs.
        if missing_entries > 0 {
            store.keep_unknown_packs()?;
        } else if settled {
            store.remove_debris()?;
        }
        Ok(store)
    }

    pub fn open_reader(dir: RunDir, run: u64) -> Result<Self> {
        Self::open_follower(dir, run, 0, Placing::default())
    }

    pub fn open_follower(dir: RunDir, run: u64, rank: u32, placing: Placing) -> Result<Self> {
        let dir = dir.holding(run);
        let index = Index::private(&dir, run)?;
        let missing_entries = index.missing_entries;
        let shared = Shared::new(dir, run, placing, index);
        Ok(Store { shared, writer: None, buffered: OnceLock::new(), turns: Turns::default(), rank, missing_entries })
    }

    pub fn dir(&self) -> &RunDir {
        &self.shared.dir
    }

    pub fn root(&self) -> &Path {
        &self.shared.dir.root
    }

    pub fn inline_limit(&self) -> usize {
        self.shared.placing.inline_limit
    }

    pub fn compresses(&self) -> bool {
        self.shared.placing.compress
    }

    pub fn is_writer(&self) -> bool {
        self.writer.is_some()
    }

    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Whether it is the writer, or one of its followers.
    pub fn trains(&self) -> bool {
        self.is_writer() || self.rank > 0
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
        match self.rank {
            0 => Ok(()),
            rank => Err(Error::Invalid(format!("only rank 0 can make this change to a run, and this is rank {rank}"))),
        }
    }

    /// Waits for the commits and other changes that were called earlier.
    pub fn turn(&self) -> Result<Turn> {
        self.check_writable()?;
        self.trainer_turn()
    }

    /// As [`Store::turn`], for the calls that followers make too.
    pub fn trainer_turn(&self) -> Result<Turn> {
        self.check_trains()?;
        let turn = self.turns.take()?.ok_or_else(|| Error::Reentrant { path: self.root().to_owned() })?;
        self.check_open()?;
        Ok(turn)
    }

    /// Lets a trainer's read see the changes that were called earlier. Later ones wait while the result lives.
    pub fn turn_to_read(&self) -> Result<Option<Turn>> {
        self.check_open()?;
        if self.trains() { self.turns.take_to_read() } else { Ok(None) }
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

    /// The last id that was given to a `kind` of thing, or 0.
    pub fn last_id(&self, kind: &str) -> Result<u64> {
        self.read(|view| Ok(view.get(IDS, &kind.to_owned())?.map_or(0, |id| id.to_native())))
    }

    /// Reads every entry again, and returns the journal's size.
    pub fn check_journal(&self) -> Result<u64> {
        let Shared { dir, run, .. } = &self.shared;
        let committed = witness::read(dir, *run);
        let mut reader = Reader::open(dir, *run)?;
        while reader.next()?.is_some() {}
        witness::missing_entries(dir, &reader, committed)?;
        // Without the witness, this could be a seal that a power cut tore.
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
        let writer = self.writer.as_ref().and_then(|writer| writer.lock().take());
        drop(self.shared.index.write().take());
        drop(writer);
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
        let mut writer = self.writer.as_ref().map(Mutex::lock);
        work(writer.as_mut().and_then(|writer| writer.as_mut()).ok_or_else(|| self.closed())?)
    }

    /// Unlinks the files of commits that never finished.
    fn remove_debris(&self) -> Result<()> {
        let dir = self.dir();
        let known: HashSet<u64> = self.read(|view| view.range(PACKS, ..).map(|row| Ok(row?.0)).collect())?;
        dir.pack_ids().into_iter().filter(|id| !known.contains(id)).for_each(|id| dir.discard_pack(id));
        let _ = dir.fs.remove(&dir.draft(RunDir::JOURNAL));
        Ok(())
    }

    /// Keeps the packs that only missing entries named, until a `gc`.
    fn keep_unknown_packs(&self) -> Result<()> {
        self.write(self.read(|view| super::salvage::unknown_packs(view, self.dir()))?)
    }

    fn closed(&self) -> Error {
        Error::Closed { path: self.root().to_owned() }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            self.close();
        } else {
            // These are the parent's: its database, its scratch folder, its unfinished packs.
            std::mem::forget((self.shared.index.get_mut().take(), self.writer.take()));
        }
    }
}

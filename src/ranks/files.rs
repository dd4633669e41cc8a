//! Carries the history of the other ranks to rank 0 as numbered files in `inbox/`, if the transport has no background.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::folders::mark_path;
use super::relay::Received;
use super::topics::{Answers, Reports};
use crate::error::IoContext;
use crate::format::codec::{self, Record};
use crate::history::{Addition, History, Relay};
use crate::{Error, Result};

/// One rank's end of a job's folder. A collective call carries the number of files that the rank has sent.
pub(crate) struct FileRelay {
    folder: PathBuf,
    rank: u32,
    history: Weak<History>,
    waiting: Mutex<Vec<Addition>>,
    sent: Mutex<u64>,
    received: Mutex<HashMap<u32, Received>>,
}

impl FileRelay {
    /// It uses the folder that is rank 0's mark for `job`.
    pub fn new(history: &Arc<History>, job: u64) -> Self {
        let (db, (waiting, sent, received)) = (&history.store.db, Default::default());
        let (folder, history) = (mark_path(db.dir(), job, 0), Arc::downgrade(history));
        FileRelay { folder, rank: db.rank(), history, waiting, sent, received }
    }

    /// Writes what is waiting, and returns how many files this rank has sent. On failure it stays waiting.
    fn send(&self) -> Result<u64> {
        let mut sent = self.sent.lock();
        let items = std::mem::take(&mut *self.waiting.lock());
        if !items.is_empty() {
            let (path, draft) = (self.file(self.rank, *sent), self.folder.join(format!("{}.new", self.rank)));
            let bytes = codec::encode(&items);
            let written = fs::write(&draft, [&codec::hash(&bytes), &bytes[..]].concat());
            if let Err(error) = written.and_then(|()| fs::rename(&draft, &path)).doing("write", &path) {
                self.waiting.lock().splice(..0, items);
                return Err(error);
            }
            *sent += 1;
        }
        Ok(*sent)
    }

    /// For each rank that has files waiting, how many it has sent.
    fn announced(&self) -> Vec<(u32, u64)> {
        let parse = |name: &str| {
            let (rank, number) = name.split_once('.')?;
            Some((rank.parse().ok()?, number.parse::<u64>().ok()? + 1))
        };
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| parse(entry.file_name().to_str()?)).collect()
    }

    /// Takes in, in order, what is new among the first `sent` files of `rank`. What fails stays waiting.
    fn receive(&self, rank: u32, sent: u64, history: &History) -> Result<()> {
        let mut all = self.received.lock();
        let received = all.entry(rank).or_default();
        while received.batches < sent {
            let path = self.file(rank, received.batches);
            received.take(read(&path)?, |addition| history.add(rank, addition))?;
            let _ = fs::remove_file(&path);
        }
        Ok(())
    }

    fn file(&self, rank: u32, number: u64) -> PathBuf {
        self.folder.join(format!("{rank}.{number}"))
    }
}

impl Relay for FileRelay {
    fn push(&self, addition: Addition) {
        self.waiting.lock().push(addition);
    }

    fn pass(&self, history: &History) -> Result<()> {
        if self.rank > 0 {
            return self.send().map(drop);
        }
        self.announced().into_iter().try_for_each(|(rank, sent)| self.receive(rank, sent, history))
    }
}

impl Reports for FileRelay {
    type Report = u64;
    type Answer = ();

    fn report(&self) -> Result<u64> {
        self.send()
    }

    fn hear(&self, (): ()) {}
}

impl Answers for FileRelay {
    type Report = u64;
    type Answer = ();

    fn take(&self, rank: u32, sent: &mut u64) -> Result<()> {
        self.history.upgrade().map_or(Ok(()), |history| self.receive(rank, *sent, &history))
    }

    fn answer(&self, _: u32, _: u64) {}
}

fn read(path: &Path) -> Result<Vec<Addition>> {
    let bytes = fs::read(path).doing("read", path)?;
    let checked = bytes.split_first_chunk().filter(|(hash, rest)| **hash == codec::hash(rest));
    let items = checked.and_then(|(_, rest)| Record::<Vec<Addition>>::new(codec::aligned(rest)));
    items.map(|items| items.owned()).ok_or_else(|| Error::damaged(path, "it fails its checksum"))
}

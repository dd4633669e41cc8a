//! Carries the history of the other ranks to rank 0, as numbered files in a folder of `inbox/`.
//!
//! Files, and not the ranks' transport, because logging is not collective: a rank's last records must
//! arrive even when the job dies before its next commit.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{History, StreamKind};
use crate::error::IoContext;
use crate::storage::codec::{self, Record};
use crate::storage::{RunDir, records};
use crate::{Error, Result};

const PREFIX: &str = "ranks-";

/// One addition to a rank's history. It is never stored, so it may change with any release.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) enum Relayed {
    Scalars {
        step: u64,
        values: Vec<(String, f64)>,
        gauge: bool,
    },
    /// `stream` is a place in [`StreamKind::ALL`].
    Event {
        step: u64,
        stream: u8,
        body: records::Body,
    },
    /// The bytes of a recorded tensor, ahead of the event that names them.
    Values {
        step: u64,
        bytes: Vec<u8>,
    },
}

/// One rank's end of a job's folder.
pub(crate) struct Relay {
    folder: PathBuf,
    rank: u32,
    waiting: Mutex<Vec<Relayed>>,
    /// How many files this rank has sent.
    sent: Mutex<u64>,
    /// For each rank, how many files have been taken in here, and how many items of the next.
    received: Mutex<HashMap<u32, (u64, usize)>>,
}

impl Relay {
    /// Rank 0 makes the folder of `job`. Another rank fails unless it sees that folder.
    pub fn open(dir: &RunDir, job: u64, rank: u32) -> Result<Self> {
        let folder = dir.path(RunDir::INBOX).join(format!("{PREFIX}{job:016x}"));
        if rank == 0 {
            fs::create_dir(&folder).doing("create", &folder)?;
        } else if !folder.is_dir() {
            return Err(Error::Invalid(format!(
                "{} is not the folder that rank 0 opened; all ranks need one folder, on a shared file system",
                dir.root.display()
            )));
        }
        Ok(Relay { folder, rank, waiting: Mutex::default(), sent: Mutex::default(), received: Mutex::default() })
    }

    /// Removes every job's folder. The caller is the run's writer.
    pub fn clear(dir: &RunDir) {
        let inbox = dir.path(RunDir::INBOX);
        for name in dir.fs.list(&inbox).unwrap_or_default().iter().filter(|name| name.starts_with(PREFIX)) {
            let _ = fs::remove_dir_all(inbox.join(name));
        }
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

    /// Hands over, in order, what is new among the first `sent` files of `rank`. What fails stays waiting.
    fn receive(&self, rank: u32, sent: u64, mut take: impl FnMut(Relayed) -> Result<()>) -> Result<()> {
        let mut received = self.received.lock();
        let (files, items) = received.entry(rank).or_default();
        while *files < sent {
            let path = self.file(rank, *files);
            for item in read(&path)?.into_iter().skip(*items) {
                take(item)?;
                *items += 1;
            }
            (*files, *items) = (*files + 1, 0);
            let _ = fs::remove_file(&path);
        }
        Ok(())
    }

    fn file(&self, rank: u32, number: u64) -> PathBuf {
        self.folder.join(format!("{rank}.{number}"))
    }
}

impl History {
    pub fn relay_through(&self, relay: Relay) {
        let _ = self.relay.set(relay);
    }

    /// Sends what this rank has logged to rank 0, and returns how many files it has sent in all.
    pub fn send_relayed(&self) -> Result<u64> {
        self.relay.get().map_or(Ok(0), Relay::send)
    }

    /// Takes in what is new among the first `sent` files of a rank.
    pub fn receive_relayed(&self, rank: u32, sent: u64) -> Result<()> {
        let Some(relay) = self.relay.get() else { return Ok(()) };
        relay.receive(rank, sent, |item| match item {
            Relayed::Scalars { step, values, gauge } => self.log_for(rank, step, &values, gauge),
            Relayed::Event { step, stream, body } => match StreamKind::ALL.get(usize::from(stream)) {
                Some(kind) => self.put(*kind, rank, step, body).map(drop),
                None => Ok(()),
            },
            Relayed::Values { step, bytes } => self.keep_values(step, &bytes).map(drop),
        })
    }

    /// Passes on what is waiting: a follower's history to rank 0, and on rank 0 the followers' into its own.
    pub fn pass_relayed(&self) -> Result<()> {
        match self.relay.get() {
            Some(relay) if self.store.rank() == 0 => {
                relay.announced().into_iter().try_for_each(|(rank, sent)| self.receive_relayed(rank, sent))
            }
            _ => self.send_relayed().map(drop),
        }
    }

    pub(super) fn relay(&self, bytes: usize, item: Relayed) -> Result<()> {
        self.store.check_trains()?;
        if let Some(relay) = self.relay.get() {
            relay.waiting.lock().push(item);
        }
        self.count_waiting(bytes)
    }
}

fn read(path: &Path) -> Result<Vec<Relayed>> {
    let bytes = fs::read(path).doing("read", path)?;
    let checked = bytes.split_first_chunk().filter(|(hash, rest)| **hash == codec::hash(rest));
    let items = checked.and_then(|(_, rest)| Record::<Vec<Relayed>>::new(codec::aligned(rest)));
    items.map(|items| items.owned()).ok_or_else(|| Error::damaged(path, "it fails its checksum"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rank 0 refuses history while its disk is full, and that must not lose the rest of a file.
    #[test]
    fn what_rank_0_cannot_take_yet_stays_waiting() {
        let folder = tempfile::tempdir().unwrap();
        let dir = RunDir::new(folder.path()).unwrap();
        fs::create_dir(dir.path(RunDir::INBOX)).unwrap();
        let [first, second] = [0, 1].map(|rank| Relay::open(&dir, 7, rank).unwrap());
        second.waiting.lock().extend((1..=3).map(|step| Relayed::Values { step, bytes: Vec::new() }));
        let (sent, mut taken) = (second.send().unwrap(), Vec::new());
        for room in [1, 3] {
            let outcome = first.receive(1, sent, |item| match item {
                Relayed::Values { step, .. } if taken.len() < room => {
                    taken.push(step);
                    Ok(())
                }
                _ => Err(Error::DiskFull { path: dir.root.clone() }),
            });
            assert_eq!(outcome.is_ok(), room == 3);
        }
        assert_eq!(taken, [1, 2, 3]);
    }
}

//! Carries the history of the other ranks to rank 0, as numbered files in a folder of `inbox/`.
//!
//! Files, and not the ranks' transport, because logging is not collective: a rank's last records must
//! arrive even when the job dies before its next commit.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::error::IoContext;
use crate::format::codec::{self, Record};
use crate::history::{Addition, History, Relay};
use crate::store::RunDir;
use crate::{Error, Result};

const PREFIX: &str = "ranks-";

/// One rank's end of a job's folder.
pub(crate) struct FileRelay {
    folder: PathBuf,
    rank: u32,
    waiting: Mutex<Vec<Addition>>,
    /// How many files this rank has sent.
    sent: Mutex<u64>,
    /// For each rank, how many files have been taken in here, and how many items of the next.
    received: Mutex<HashMap<u32, (u64, usize)>>,
}

impl FileRelay {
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
        Ok(FileRelay { folder, rank, waiting: Mutex::default(), sent: Mutex::default(), received: Mutex::default() })
    }

    /// Removes every job's folder. The caller is the run's writer.
    pub fn clear(dir: &RunDir) {
        let inbox = dir.path(RunDir::INBOX);
        for name in dir.fs.list(&inbox).unwrap_or_default().iter().filter(|name| name.starts_with(PREFIX)) {
            let _ = fs::remove_dir_all(inbox.join(name));
        }
    }

    /// Writes what is waiting, and returns how many files this rank has sent. On failure it stays waiting.
    pub fn send(&self) -> Result<u64> {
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
    pub fn receive(&self, rank: u32, sent: u64, mut take: impl FnMut(Addition) -> Result<()>) -> Result<()> {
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

impl Relay for FileRelay {
    fn push(&self, addition: Addition) {
        self.waiting.lock().push(addition);
    }

    fn pass(&self, history: &History) -> Result<()> {
        if self.rank > 0 {
            return self.send().map(drop);
        }
        self.announced().into_iter().try_for_each(|(rank, sent)| self.receive(rank, sent, |it| history.add(rank, it)))
    }
}

fn read(path: &Path) -> Result<Vec<Addition>> {
    let bytes = fs::read(path).doing("read", path)?;
    let checked = bytes.split_first_chunk().filter(|(hash, rest)| **hash == codec::hash(rest));
    let items = checked.and_then(|(_, rest)| Record::<Vec<Addition>>::new(codec::aligned(rest)));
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
        let [first, second] = [0, 1].map(|rank| FileRelay::open(&dir, 7, rank).unwrap());
        second.waiting.lock().extend((1..=3).map(|step| Addition::Values { step, bytes: Vec::new() }));
        let (sent, mut taken) = (second.send().unwrap(), Vec::new());
        for room in [1, 3] {
            let outcome = first.receive(1, sent, |item| match item {
                Addition::Values { step, .. } if taken.len() < room => {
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

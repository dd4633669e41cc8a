//! `db/closed`: a checksum of sled's files, taken at a clean close.
//!
//! sled trusts its files, and can panic or abort on damaged ones. So it only gets those that are
//! exactly as it left them. The note is never synced: without it, the trees are merely rebuilt.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use twox_hash::XxHash3_64;

use crate::store::journal::last_entry;

const NOTE: &str = "closed";
/// sled's threads hold its file for a moment after a close. A forked child holds it for good.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Condition {
    /// As a clean close left it.
    Unchanged,
    /// Changed since a clean close.
    Changed,
    /// Missing, in use, or left by a writer that died.
    Unknown,
}

/// Notes the state of a database whose last handle has just been dropped.
pub(crate) fn note(database: &Path) -> io::Result<()> {
    let (file, started) = (File::open(database.join("db"))?, Instant::now());
    while matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(200));
    }
    let _ = file.unlock();
    fs::write(database.join(NOTE), checksum(database)?.to_le_bytes())
}

/// Withdraws the note, before sled changes the files.
pub(crate) fn withdraw(database: &Path) {
    let _ = fs::remove_file(database.join(NOTE));
}

/// Whether its last writer closed it, whatever has become of its files since.
pub(crate) fn is_noted(database: &Path) -> bool {
    database.join(NOTE).exists()
}

pub(crate) fn condition(database: &Path) -> Condition {
    let Ok(mut file) = File::open(database.join(NOTE)) else { return Condition::Unknown };
    let mut noted = [0; 8];
    match file.read_exact(&mut noted).and_then(|()| checksum(database)) {
        Ok(sum) if sum.to_le_bytes() == noted => Condition::Unchanged,
        _ => Condition::Changed,
    }
}

/// sled's files, relative to its folder and in order.
pub(crate) fn files(database: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(database.join(&folder))? {
            let entry = entry?;
            let (name, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            if kind.is_dir() {
                folders.push(name);
            } else if kind.is_file() && name != Path::new(NOTE) && name != Path::new(last_entry::NAME) {
                files.push(name);
            }
        }
    }
    files.sort_unstable();
    Ok(files)
}

fn checksum(database: &Path) -> io::Result<u64> {
    let (mut hasher, mut buffer) = (XxHash3_64::new(), vec![0; 64 << 10]);
    for name in files(database)? {
        let mut file = File::open(database.join(&name))?;
        hasher.write(name.as_os_str().as_encoded_bytes());
        hasher.write_u64(file.metadata()?.len());
        while let len @ 1.. = file.read(&mut buffer)? {
            hasher.write(&buffer[..len]);
        }
    }
    Ok(hasher.finish())
}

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

/// Notes the state of a database whose last handle has just been dropped.
pub(crate) fn note(database: &Path) -> io::Result<()> {
    let (file, started) = (File::open(database.join("db"))?, Instant::now());
    while matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(200));
    }
    let _ = file.unlock();
    fs::write(database.join(NOTE), checksum(database)?.to_le_bytes())
}

/// Notes a close that left sled's files alone. Without the checksum of an earlier close, the note vouches for nothing.
pub(crate) fn restore(database: &Path, noted: Option<u64>) -> io::Result<()> {
    fs::write(database.join(NOTE), noted.map_or(Vec::new(), |sum| sum.to_le_bytes().into()))
}

/// Withdraws the note, before sled changes the files, and returns its checksum.
pub(crate) fn withdraw(database: &Path) -> Option<u64> {
    let noted = read(database);
    let _ = fs::remove_file(database.join(NOTE));
    noted
}

/// Whether its last writer closed it, whatever has become of its files since.
pub(crate) fn is_noted(database: &Path) -> bool {
    database.join(NOTE).exists()
}

/// Whether the files have this checksum.
pub(crate) fn matches(database: &Path, noted: u64) -> bool {
    checksum(database).is_ok_and(|sum| sum == noted)
}

/// Whether it was closed, and is not as that close left it.
pub(crate) fn is_changed(database: &Path) -> bool {
    is_noted(database) && !read(database).is_some_and(|noted| matches(database, noted))
}

fn read(database: &Path) -> Option<u64> {
    Some(u64::from_le_bytes(fs::read(database.join(NOTE)).ok()?.try_into().ok()?))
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

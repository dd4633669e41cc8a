//! Folders for private databases. Each is locked while in use, so that later ones sweep the rest.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::IoContext;
use crate::store::fs::seam::{Disk, FileSystem};
use crate::{Error, Result};

const PREFIX: &str = "lastgood-scratch-";

pub(crate) struct Scratch {
    dir: TempDir,
    _lock: File,
}

impl Scratch {
    /// Makes a folder in the temporary directory, or in shared memory if that is short of room.
    pub fn create(room: u64) -> Result<Self> {
        let mut failure = Error::DiskFull { path: std::env::temp_dir() };
        for parent in [std::env::temp_dir(), PathBuf::from("/dev/shm")] {
            sweep(&parent);
            if Disk.free_bytes(&parent).is_ok_and(|free| free >= room) {
                match Self::create_in(&parent) {
                    Ok(scratch) => return Ok(scratch),
                    Err(error) => failure = error,
                }
            }
        }
        Err(failure)
    }

    fn create_in(parent: &Path) -> Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).permissions(fs::Permissions::from_mode(0o700));
        let dir = builder.tempdir_in(parent).doing("create a folder in", parent)?;
        let lock = File::open(dir.path()).doing("open", dir.path())?;
        // Where folders cannot be locked they cannot be swept either, so this one is still safe.
        let _ = lock.lock();
        fs::create_dir(database(dir.path())).doing("create", dir.path())?;
        Ok(Scratch { dir, _lock: lock })
    }

    pub fn database(&self) -> PathBuf {
        database(self.dir.path())
    }
}

fn database(scratch: &Path) -> PathBuf {
    scratch.join("db")
}

fn sweep(parent: &Path) {
    let names = Disk.list(parent).unwrap_or_default();
    for path in names.iter().filter(|name| name.starts_with(PREFIX)).map(|name| parent.join(name)) {
        // An owner makes the database only once it holds the lock.
        if database(&path).exists() && File::open(&path).is_ok_and(|dir| dir.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(&path);
        }
    }
}

//! The writer's lock.
//!
//! It is an `fcntl` lock, which the kernel frees when the writer dies and which forked children do
//! not inherit. Such a lock does not exclude within a process, and closing any descriptor of its
//! file drops it, so every use goes through a table of the locks that this process holds.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::RunDir;
use crate::error::IoContext;
use crate::{Error, Result};

/// A lock file's device and inode, with the pid that took it: a forked child inherits the table.
type Identity = (u64, u64, u32);

static HELD: Mutex<Vec<Identity>> = Mutex::new(Vec::new());

pub(crate) struct WriterLock {
    file: Option<File>,
    identity: Identity,
    root: PathBuf,
}

impl WriterLock {
    pub fn acquire(dir: &RunDir) -> Result<Self> {
        let path = dir.path(RunDir::LOCK);
        let mut held = HELD.lock();
        if identity(&path).is_ok_and(|identity| held.contains(&identity)) {
            return Err(Error::Locked { path: dir.root.clone(), pid: std::process::id() });
        }
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.doing("open", &path)?;
        take(&file, &dir.root)?;
        let identity = identity(&path)?;
        held.push(identity);
        Ok(WriterLock { file: Some(file), identity, root: dir.root.clone() })
    }

    /// Takes the lock again, in case the host program dropped it by opening and closing its file.
    pub fn renew(&self) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| take(file, &self.root))
    }

    /// The process that is writing the run, if any. It is 0 if it is in another pid namespace.
    pub fn holder(dir: &RunDir) -> Option<u32> {
        let path = dir.path(RunDir::LOCK);
        let held = HELD.lock();
        if held.contains(&identity(&path).ok()?) {
            return Some(std::process::id());
        }
        holder_of(&File::open(&path).ok()?)
    }
}

impl Drop for WriterLock {
    fn drop(&mut self) {
        let mut held = HELD.lock();
        // Closed under the table's lock, or it could drop the lock of the next holder here.
        self.file = None;
        held.retain(|identity| *identity != self.identity);
    }
}

fn identity(path: &Path) -> Result<Identity> {
    let metadata = fs::metadata(path).doing("read", path)?;
    Ok((metadata.dev(), metadata.ino(), std::process::id()))
}

fn take(file: &File, root: &Path) -> Result<()> {
    loop {
        match fcntl_lock(file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => {
                if let Some(pid) = holder_of(file) {
                    return Err(Error::Locked { path: root.to_owned(), pid });
                }
                // The holder left between the two calls. One more try settles it.
                if fcntl_lock(file, FlockOperation::NonBlockingLockExclusive).is_ok() {
                    return Ok(());
                }
                return Err(Error::Locked { path: root.to_owned(), pid: holder_of(file).unwrap_or(0) });
            }
            Err(Errno::INTR) => {}
            other => return other.doing("lock", root),
        }
    }
}

fn holder_of(file: &File) -> Option<u32> {
    let conflict = fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).ok()??;
    Some(conflict.pid.map_or(0, |pid| pid.as_raw_nonzero().get().unsigned_abs()))
}

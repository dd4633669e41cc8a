//! Locks on files.
//!
//! The writer's lock is two `fcntl` locks on one file, which the kernel frees when the writer dies.
//!
//! - The first byte has a process's lock, which tells others the writer's pid in their own namespace. It does not
//!   exclude within a process, and closing any descriptor of the file drops it, as a copy of the folder does. So
//!   every use goes through a table of the locks that this process holds.
//! - The bytes after it have a descriptor's lock, which survives such a close. It covers as many bytes as the
//!   writer's pid, since the kernel names no holder for it. A forked child would keep it past the writer's death,
//!   so the child closes the descriptor.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::dir::RunDir;
use super::process::{CloseOnFork, PerProcess};
use crate::error::IoContext;
use crate::wait::check_interrupt;
use crate::{Error, Result};

/// A lock file's device and inode, with the pid that took it.
type Identity = (u64, u64, u32);

/// The locks that this process holds.
fn held() -> &'static Mutex<Vec<Identity>> {
    static HELD: PerProcess<Mutex<Vec<Identity>>> = PerProcess([const { Mutex::new(Vec::new()) }; _]);
    HELD.get()
}

pub(crate) struct WriterLock {
    file: Option<CloseOnFork>,
    identity: Identity,
    root: PathBuf,
}

impl WriterLock {
    pub fn acquire(dir: &RunDir) -> Result<Self> {
        let path = dir.path(RunDir::LOCK);
        let mut held = held().lock();
        if identity(&path).is_ok_and(|identity| held.contains(&identity)) {
            return Err(Error::Locked { path: dir.root.clone(), pid: std::process::id() });
        }
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&path);
        let file = CloseOnFork::new(file.doing("open", &path)?);
        // Where there are no locks for descriptors, the process's lock must do.
        if let Err(locked @ Error::Locked { .. }) = take(&file, &dir.root, libc::F_OFD_SETLK, 1, std::process::id()) {
            return Err(locked);
        }
        take(&file, &dir.root, libc::F_SETLK, 0, 1)?;
        let identity = identity(&path)?;
        held.push(identity);
        Ok(WriterLock { file: Some(file), identity, root: dir.root.clone() })
    }

    /// Takes the process's lock again, in case the host program dropped it by opening and closing its file.
    pub fn renew(&self) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| take(file, &self.root, libc::F_SETLK, 0, 1))
    }

    /// The process that is writing the run, if any. It is 0 if it is in another pid namespace.
    pub fn holder(dir: &RunDir) -> Option<u32> {
        let path = dir.path(RunDir::LOCK);
        let held = held().lock();
        if held.contains(&identity(&path).ok()?) {
            return Some(std::process::id());
        }
        holder_of(&File::open(&path).ok()?)
    }
}

impl Drop for WriterLock {
    fn drop(&mut self) {
        let mut held = held().lock();
        // Closed under the table's lock, or it could drop the lock of the next holder here.
        if let Some(file) = self.file.take().filter(|_| self.identity.2 == std::process::id()) {
            // A program that another thread is just starting has the descriptor too, for a moment.
            let _ = fcntl(&file, libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0);
        }
        held.retain(|identity| *identity != self.identity);
    }
}

/// A lock on a range of a file, against other threads too. It dies with its process.
pub(crate) struct RangeLock(File);

impl RangeLock {
    /// Waits up to `patience` for it. `None` if that is not enough, or if the file or its locks cannot be had.
    pub(super) fn acquire(path: &Path, range: Range<u64>, patience: Duration) -> Result<Option<Self>> {
        const RETRY: Duration = Duration::from_millis(2);
        let Ok(file) = OpenOptions::new().write(true).create(true).truncate(false).open(path) else { return Ok(None) };
        let started = Instant::now();
        while let Err(cause) = fcntl(&file, libc::F_OFD_SETLK, libc::F_WRLCK, range.start, range.end - range.start) {
            if !matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) || started.elapsed() > patience {
                return Ok(None);
            }
            check_interrupt()?;
            std::thread::sleep(RETRY);
        }
        Ok(Some(RangeLock(file)))
    }
}

impl Drop for RangeLock {
    fn drop(&mut self) {
        // Closing is not enough, since a forked child may have the descriptor too.
        let _ = fcntl(&self.0, libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0);
    }
}

fn identity(path: &Path) -> Result<Identity> {
    let metadata = fs::metadata(path).doing("read", path)?;
    Ok((metadata.dev(), metadata.ino(), std::process::id()))
}

fn take(file: &File, root: &Path, command: libc::c_int, start: u32, len: u32) -> Result<()> {
    let mut retried = false;
    loop {
        let Err(cause) = fcntl(file, command, libc::F_WRLCK, start.into(), len.into()) else { return Ok(()) };
        match cause.raw_os_error().unwrap_or(0) {
            libc::EAGAIN | libc::EACCES => match holder_of(file) {
                // The holder left between the two calls. One more try decides it.
                None if !retried => retried = true,
                holder => return Err(Error::Locked { path: root.to_owned(), pid: holder.unwrap_or(0) }),
            },
            libc::EINTR => {}
            libc::ENOSYS | libc::ENOLCK | libc::EOPNOTSUPP => {
                return Err(Error::NoLocks { path: root.to_owned(), cause: cause.into() });
            }
            _ => return Err(Error::io("lock", root, cause)),
        }
    }
}

fn holder_of(file: &File) -> Option<u32> {
    let conflict = |start| {
        fcntl(file, libc::F_GETLK, libc::F_WRLCK, start, 1).ok().filter(|lock| i32::from(lock.l_type) != libc::F_UNLCK)
    };
    conflict(0).map(|lock| lock.l_pid.max(0) as u32).or_else(|| conflict(1).map(|lock| lock.l_len as u32))
}

/// rustix has neither ranges nor locks for descriptors.
fn fcntl(file: &File, command: libc::c_int, kind: libc::c_int, start: u64, len: u64) -> io::Result<libc::flock> {
    // SAFETY: the struct holds only integers.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_whence, lock.l_start, lock.l_len) = (kind as _, libc::SEEK_SET as _, start as _, len as _);
    // SAFETY: the descriptor is open, and each of the lock commands takes a pointer to one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

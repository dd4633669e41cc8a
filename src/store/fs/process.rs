//! What a forked child must not take over from its parent: its handles, sled's global state, and the writer's lock.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Once, OnceLock};

use crate::{Error, Result};

static SLED_IN_USE: AtomicBool = AtomicBool::new(false);
static SLED_INHERITED: AtomicBool = AtomicBool::new(false);
/// How many forks lie between this process and the first that opened a run.
static FORKS: AtomicUsize = AtomicUsize::new(0);
static DESCRIPTORS: Slot = Slot::empty();
const FREE: i32 = -1;

/// A list that only grows, so that a child can walk it without a lock.
struct Slot {
    descriptor: AtomicI32,
    next: OnceLock<Box<Slot>>,
}

impl Slot {
    const fn empty() -> Self {
        Slot { descriptor: AtomicI32::new(FREE), next: OnceLock::new() }
    }
}

fn watch_for_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, SeqCst);
        SLED_INHERITED.store(SLED_IN_USE.load(SeqCst), SeqCst);
        for slot in std::iter::successors(Some(&DESCRIPTORS), |slot| slot.next.get().map(Box::as_ref)) {
            if let descriptor @ 0.. = slot.descriptor.swap(FREE, SeqCst) {
                // SAFETY: it belongs to a `CloseOnFork`, which does not close it again in this process.
                unsafe { libc::close(descriptor) };
            }
        }
    }
    static REGISTER: Once = Once::new();
    // SAFETY: the handler only uses atomics and closes descriptors, which is allowed in a forked child.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// Whether this process can use sled, which hangs in a child that was forked after its parent had used it.
pub(crate) fn claim_sled() -> bool {
    watch_for_forks();
    SLED_IN_USE.store(true, SeqCst);
    !SLED_INHERITED.load(SeqCst)
}

/// The process that made a handle. It is not the pid, since every `log` checks it, and that would be a system call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Process(usize);

impl Process {
    pub fn this() -> Self {
        watch_for_forks();
        Process(FORKS.load(SeqCst))
    }

    /// Fails in a forked child, where any of the handle's locks may be held by a thread that is not there.
    pub fn check(self, run: &Path) -> Result<()> {
        if self.0 == FORKS.load(SeqCst) { Ok(()) } else { Err(Error::Forked { path: run.to_owned() }) }
    }
}

/// A value for this process. A forked child gets another, since its parent may have been using its own.
#[derive(Default)]
pub(crate) struct PerProcess<T>(pub [T; 16]);

impl<T> PerProcess<T> {
    pub fn get(&self) -> &T {
        &self.0[Process::this().0 % self.0.len()]
    }
}

/// A file that forked children do not inherit.
pub(crate) struct CloseOnFork {
    file: ManuallyDrop<File>,
    slot: &'static Slot,
    pid: u32,
}

impl CloseOnFork {
    pub fn new(file: File) -> Self {
        watch_for_forks();
        let mut slot = &DESCRIPTORS;
        while slot.descriptor.compare_exchange(FREE, file.as_raw_fd(), SeqCst, SeqCst).is_err() {
            slot = slot.next.get_or_init(|| Box::new(Slot::empty()));
        }
        CloseOnFork { file: ManuallyDrop::new(file), slot, pid: std::process::id() }
    }
}

impl Deref for CloseOnFork {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for CloseOnFork {
    fn drop(&mut self) {
        if self.pid == std::process::id() {
            self.slot.descriptor.store(FREE, SeqCst);
            // SAFETY: the field is not used again, since `self` is being dropped.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

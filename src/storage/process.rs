//! Notices that this process is a forked child, in which sled's global state is unusable.

use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Error, Result};

/// A flag, since every logged value checks it, and asking for the pid is a system call.
static FORKED: AtomicBool = AtomicBool::new(false);

/// From now on, this process's forked children fail [`check_process`].
pub(super) fn note_sled_in_use() {
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    static REGISTER: Once = Once::new();
    // SAFETY: the handler only stores to an atomic, which is allowed in a forked child.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// Fails in a process that was forked after its parent had used sled.
pub(crate) fn check_process(run: &Path) -> Result<()> {
    if FORKED.load(Relaxed) { Err(Error::Forked { path: run.to_owned() }) } else { Ok(()) }
}

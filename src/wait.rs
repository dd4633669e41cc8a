//! Waits that a host program can interrupt.

use std::cell::Cell;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Error, Result};

/// How often a wait or a long job asks whether it should stop.
pub(crate) const POLL: Duration = Duration::from_millis(50);

/// The question to ask, and when it was last asked.
type Hook = Option<(fn() -> bool, Instant)>;

thread_local! {
    static HOOK: Cell<Hook> = const { Cell::new(None) };
}

/// Runs `work`, during which this thread's waits and long jobs call `should_stop` about twenty
/// times a second. Once it returns true they end with [`Error::Interrupted`].
///
/// An interrupted commit leaves no checkpoint. An interrupted wait leaves the commit running.
pub fn interruptible<T>(should_stop: fn() -> bool, work: impl FnOnce() -> T) -> T {
    struct Restore(Hook);
    impl Drop for Restore {
        fn drop(&mut self) {
            HOOK.set(self.0);
        }
    }
    let _restore = Restore(HOOK.replace(Some((should_stop, Instant::now()))));
    work()
}

pub(crate) fn check_interrupt() -> Result<()> {
    if let Some((should_stop, _)) = HOOK.get().filter(|(_, asked)| asked.elapsed() >= POLL) {
        HOOK.set(Some((should_stop, Instant::now())));
        if should_stop() {
            return Err(Error::Interrupted);
        }
    }
    Ok(())
}

/// A value that threads can wait on.
#[derive(Default)]
pub(crate) struct Watched<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Watched<T> {
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock());
        self.changed.notify_all();
        result
    }

    /// Waits until `ready` returns something.
    pub fn wait<R>(&self, mut ready: impl FnMut(&mut T) -> Option<R>) -> Result<R> {
        loop {
            if let Some(result) = self.wait_for(POLL, &mut ready)? {
                return Ok(result);
            }
        }
    }

    /// As [`Watched::wait`], for a thread of the library's own, which nothing interrupts and only an update wakes.
    pub fn sleep_until<R>(&self, mut ready: impl FnMut(&mut T) -> Option<R>) -> R {
        let mut value = self.value.lock();
        loop {
            match ready(&mut value) {
                Some(result) => return result,
                None => self.changed.wait(&mut value),
            }
        }
    }

    /// As [`Watched::wait`], but gives `None` after `timeout`.
    pub fn wait_for<R>(&self, timeout: Duration, mut ready: impl FnMut(&mut T) -> Option<R>) -> Result<Option<R>> {
        let started = Instant::now();
        let mut value = self.value.lock();
        loop {
            if let Some(result) = ready(&mut value) {
                return Ok(Some(result));
            }
            let Some(left) = timeout.checked_sub(started.elapsed()) else { return Ok(None) };
            self.changed.wait_for(&mut value, left.min(POLL));
            MutexGuard::unlocked(&mut value, check_interrupt)?;
        }
    }
}

//! Spreads a job's items over a few scoped threads.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::ThreadId;

use parking_lot::Mutex;

use crate::wait::check_interrupt;
use crate::{Error, Result};

const MAX_THREADS: usize = 8;
/// Less than this is done sooner than a thread is started.
const BYTES_PER_THREAD: u64 = 4 << 20;

thread_local! {
    /// In a thread that [`spread`] started, the thread whose call it works for.
    static WORKS_FOR: Cell<Option<ThreadId>> = const { Cell::new(None) };
}

/// The thread that made the call which this thread is working on.
pub(crate) fn caller() -> ThreadId {
    WORKS_FOR.get().unwrap_or_else(|| std::thread::current().id())
}

/// How many threads are worth starting to copy or hash `bytes`.
pub(crate) fn for_bytes(bytes: u64) -> usize {
    let wanted = usize::try_from(bytes / BYTES_PER_THREAD).unwrap_or(MAX_THREADS);
    if wanted < 2 { 1 } else { wanted.min(cores()) }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}

/// Runs `work` on up to `threads` threads, this one included, each drawing from `items`.
///
/// The first failure, or an interrupt, ends the supply of items.
pub(crate) fn spread<I: Iterator + Send, T: Send>(
    threads: usize,
    items: I,
    work: impl Fn(&mut dyn Iterator<Item = I::Item>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let items = Mutex::new(items);
    let (stop, interrupted) = (AtomicBool::new(false), AtomicBool::new(false));
    let worker = || {
        let outcome = work(&mut std::iter::from_fn(|| {
            if check_interrupt().is_err() {
                interrupted.store(true, Relaxed);
                stop.store(true, Relaxed);
            }
            if stop.load(Relaxed) { None } else { items.lock().next() }
        }));
        stop.fetch_or(outcome.is_err(), Relaxed);
        outcome
    };
    let caller = caller();
    let helper = || {
        WORKS_FOR.set(Some(caller));
        worker()
    };
    let outcomes: Result<Vec<T>> = std::thread::scope(|scope| {
        // If the system has no thread to give, the others do its part.
        let spawned: Vec<_> =
            (1..threads).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, helper).ok()).collect();
        let mut outcomes = vec![worker()];
        outcomes.extend(
            spawned.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        outcomes.into_iter().collect()
    });
    if interrupted.into_inner() { Err(Error::Interrupted) } else { outcomes }
}

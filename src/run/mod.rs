//! [`Run`]: the handle that ties the layers together.

mod bookkeeping;
mod checkpoint;
mod commit;
mod datasets;
mod debugging;
mod diff;
mod history;
mod lifecycle;
mod mirror;
mod open;
mod ranks;
mod resume;
#[cfg(test)]
mod simulation;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;
mod together;

pub use checkpoint::{Checkpoint, Which};
pub use commit::PendingCommit;
pub use diff::mismatch::Evidence;
pub use diff::{Diff, FirstDifference, Origin};
pub use lifecycle::Migration;
pub use open::Options;
pub use summary::{Status, Summary};
pub use timeline::Timeline;

use std::fmt;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use self::together::Peers;
use crate::checkpoint::Staging;
use crate::debugger::{Health, Trainer};
use crate::history::{Flusher, History};
use crate::lifecycle::Pruner;
use crate::memory::Counters;
use crate::mirror::{Watcher, Worker};
use crate::ranks::{Group, clear_marks};
use crate::session::Sessions;
use crate::store::{Batch, Store};
use crate::warning::Warnings;
use crate::{Error, Result, Warning};

/// How long a rank that has failed waits for the others' last history, before it lets the job end.
const ABORT_GRACE: Duration = Duration::from_secs(5);

/// A training run: one folder, with one writer and any number of readers.
///
/// Its calls take `&self`, so threads can share it. Dropping it closes it.
pub struct Run {
    /// Leaked in a forked child, where all of it is the parent's.
    core: ManuallyDrop<Arc<Core>>,
}

/// What a run shares with the thread of an asynchronous commit.
pub(crate) struct Core {
    store: Arc<Store>,
    counters: Counters,
    sessions: Sessions,
    history: Arc<History>,
    trainer: Trainer,
    health: Arc<Health>,
    pruner: Pruner,
    warnings: Warnings,
    flusher: Mutex<Option<Flusher>>,
    /// Set in a writer that was opened with a mirror.
    mirror: OnceLock<Worker>,
    staging: Mutex<Option<Staging>>,
    /// An asynchronous commit's failure that no caller has seen yet.
    failure: Mutex<Option<commit::Failure>>,
    /// Whether the writer before this one had crashed.
    opened_crashed: bool,
    /// Set once every rank has opened the run.
    group: OnceLock<Group>,
    peers: OnceLock<Peers>,
}

impl Core {
    fn group(&self) -> &Group {
        self.group.get_or_init(|| Group::new(None))
    }

    fn peers(&self) -> &Peers {
        self.peers.get_or_init(Peers::default)
    }

    fn watcher(&self) -> Option<&Watcher> {
        self.mirror.get().map(|worker| &worker.watcher)
    }

    /// Has the other hosts remove the packs that the run no longer names. The caller holds the commit lock.
    fn release_packs(&self) {
        // After a failure, they go next time.
        let _ = self.peers().hosts.as_ref().map(|hosts| hosts.release());
    }

    /// Ends a follower's part. `together` says whether all ranks are closing the run.
    fn part_from_rank_0(&self, together: bool) -> Result<()> {
        // Rank 0 may still need this host's uploads, and has the last word on them.
        let ended = if together { self.group().wait_for_end() } else { Ok(()) };
        self.group().leave(Ok(()));
        if self.peers().are_apart { ended } else { Ok(()) }
    }

    /// Writes what is left, with the run's status. Only training clears an earlier trainer's crash.
    fn write_last(&self, finished: bool) -> Result<()> {
        let trained = self.history.has_trained();
        if let Err(gone) = self.store.db.dir().check_present() {
            return if trained { Err(gone) } else { Ok(()) };
        }
        clear_marks(self.store.db.dir());
        if trained {
            self.trainer.warn_of_unmatched(true);
            self.pruner.prune(&self.history, &self.health, true);
            // A failure leaves more blocks, and loses nothing.
            let _ = self.store.db.flush().and_then(|()| self.history.merge(true));
        }
        let (unfinished, mut batch) = (!finished || (self.opened_crashed && !trained), Batch::default());
        if trained || unfinished != self.store.db.summary()?.unfinished {
            batch.summarise(move |summary| summary.unfinished = unfinished);
        }
        if trained { self.store.db.write_last(batch) } else { self.store.db.write(batch) }
    }
}

impl Run {
    /// The run's folder, as an absolute path. For a reader of a bucket, it is the URL.
    pub fn path(&self) -> &Path {
        self.core.store.db.root()
    }

    /// The sessions and the base space.
    pub fn sessions(&self) -> &Sessions {
        &self.core.sessions
    }

    /// The memory counters. A reader gets a copy of the last committed ones.
    pub fn counters(&self) -> Result<Counters> {
        let Core { store, counters, .. } = &**self.core;
        store.db.check_open()?;
        if store.db.is_writer() { Ok(counters.clone()) } else { Counters::load(store) }
    }

    /// Returns the warnings that have arisen since the last call.
    pub fn take_warnings(&self) -> Vec<Warning> {
        if self.core.store.db.check_process().is_ok() { self.core.warnings.take() } else { Vec::new() }
    }

    /// Waits for a commit under way, writes the last events, marks the run finished and releases it.
    ///
    /// It waits until the mirror has everything, and returns any failure that has not been reported yet. Closing twice does nothing.
    pub fn close(&self) -> Result<()> {
        self.shut(true)
    }

    /// Whether this handle has been closed, or belongs to the process that this one was forked from.
    pub fn is_closed(&self) -> bool {
        self.core.store.db.check_open().is_err()
    }

    /// As [`Run::close`], for a trainer that failed: the run is left marked as crashed.
    pub fn abort(&self) -> Result<()> {
        self.shut(false)
    }

    fn shut(&self, mut finished: bool) -> Result<()> {
        let core = &**self.core;
        let guard = match core.store.commits.lock() {
            Ok(guard) => Some(guard),
            Err(Error::ReadOnly { .. }) => None,
            Err(Error::Closed { .. } | Error::Forked { .. }) => return Ok(()),
            Err(error) => return Err(error),
        };
        let mut outcome = core.take_failure();
        let flusher = core.flusher.lock().take();
        let opened = flusher.is_some();
        if let Some(flusher) = flusher {
            let closing =
                core.group().collective("closing the run").within(if finished { Duration::MAX } else { ABORT_GRACE });
            // A rank that is lost now costs the run its mark of having finished, and nothing else.
            let all_finished = closing.agree(Ok(finished), |all| Ok(all.iter().all(|it| *it)));
            if !core.store.db.is_writer() {
                outcome = outcome.and(core.part_from_rank_0(all_finished.is_ok()));
            } else if !core.peers().are_apart {
                core.group().leave(Ok(()));
            }
            flusher.stop();
            match core.history.pass_relayed() {
                Err(cause @ Error::Rank { .. }) if finished => core.warnings.push(Warning::NotFlushed { cause }),
                passed if finished => outcome = outcome.and(passed),
                _ => {}
            }
            finished = all_finished.unwrap_or(false);
        }
        if opened && core.store.db.is_writer() {
            let written = core.write_last(finished && outcome.is_ok());
            // After a failure too, since the mirror is then wanted most.
            let mirrored = core.mirror.get().map_or(Ok(()), Worker::finish);
            core.release_packs();
            core.group().leave(mirrored.clone());
            outcome = outcome.and(written).and(mirrored);
        }
        core.store.db.close();
        drop(guard);
        core.sessions.clear();
        core.trainer.reset();
        *core.staging.lock() = None;
        outcome
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.core.store.db.check_process().is_ok() {
            let _ = crate::interruptible(|| false, || self.shut(!std::thread::panicking()));
            // SAFETY: the field is not used again, since `self` is being dropped.
            unsafe { ManuallyDrop::drop(&mut self.core) };
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.path()).finish()
    }
}

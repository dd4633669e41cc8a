//! Blocking and asynchronous commits.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use super::{Core, Run};
use crate::checkpoint::flat::Encoded;
use crate::checkpoint::{Manifest, NewTensor, Staging, StateTensor};
use crate::error::IoContext;
use crate::format::{now_ms, records};
use crate::memory::resident_bytes;
use crate::mirror::Watcher;
use crate::session::Captured;
use crate::store::{Batch, Process};
use crate::wait::Watched;
use crate::{Error, Result, State, Value};

type Outcome = Arc<Watched<Option<Result<()>>>>;

/// A failed asynchronous commit.
pub(super) struct Failure {
    outcome: Outcome,
    error: Error,
}

/// A commit that [`Run::commit_async`] began. Dropping this does not cancel it.
#[derive(Clone)]
pub struct PendingCommit {
    step: u64,
    outcome: Outcome,
    core: Weak<Core>,
    root: std::path::PathBuf,
    process: Process,
}

/// Everything but the tensors, as it was at the call.
struct Capture {
    step: u64,
    attempt: u32,
    sessions: Captured,
    counters: Vec<records::Counter>,
    values: Vec<records::Node>,
    host_memory: u64,
    device_memory: u64,
}

impl Run {
    /// Stores `state` as the checkpoint of `step`, with the sessions, the counters and the history
    /// so far. It reads the tensors where they are, and returns once all of it is durable.
    ///
    /// Among several ranks, a failure on one is a failure on all.
    ///
    /// Committing the newest step again replaces it. An earlier step needs a [`Run::resume`] first.
    pub fn commit(&self, step: u64, mut state: State<'_>) -> Result<()> {
        let _guard = self.core.store.commits.lock()?;
        let capture = self.core.begin_commit(step, &mut state)?;
        self.core.commit_in_place(capture, &state)
    }

    /// As [`Run::commit`], but returns once the state has been copied, apart from the bytes that are
    /// [kept](crate::tensor::Source::kept).
    ///
    /// There is one staging buffer, so the call first waits for the previous commit. If the host
    /// memory limit has no room for a copy, it commits in place and returns when that is done.
    /// A failure is returned by [`PendingCommit::wait`], or else by the next commit, resume or close.
    pub fn commit_async(&self, step: u64, mut state: State<'_>) -> Result<PendingCommit> {
        let core = Arc::clone(&self.core);
        let guard = core.store.commits.lock()?;
        let refuse = |error| self.core.group().refuse_commit(step, error);
        let capture = core.begin_commit(step, &mut state)?;
        let (root, process) = (self.path().into(), Process::this());
        let pending = PendingCommit { step, outcome: Outcome::default(), core: Arc::downgrade(&core), root, process };
        let recycled = core.staging.lock().take();
        let Some(mut staging) = Staging::for_state(recycled, &state, &core.counters, &core.store) else {
            core.commit_in_place(capture, &state)?;
            pending.outcome.update(|outcome| *outcome = Some(Ok(())));
            return Ok(pending);
        };
        staging.fill(&state).map_err(refuse)?;

        let (outcome, guard) = (pending.outcome.clone(), guard.hand_off());
        let work = move || {
            let result = catch_unwind(AssertUnwindSafe(|| core.write(capture, &staging.tensors())))
                .unwrap_or_else(|panic| Err(Error::panicked(core.store.db.root(), panic)))
                .map_err(|cause| Error::CommitFailed { step, cause: Box::new(cause) });
            *core.staging.lock() = Some(staging.emptied());
            *core.failure.lock() = result.clone().err().map(|error| Failure { outcome: outcome.clone(), error });
            outcome.update(|outcome| *outcome = Some(result));
            drop((core, guard));
        };
        std::thread::Builder::new()
            .name("lastgood-commit".into())
            .spawn(work)
            .doing("start a thread for", self.path())?;
        Ok(pending)
    }
}

impl Core {
    /// Refuses a commit, on all ranks, or captures it and leaves `state` only what this rank is to handle.
    /// The caller holds the commit lock.
    fn begin_commit(&self, step: u64, state: &mut State<'_>) -> Result<Capture> {
        let capture = self.capture(step, state).map_err(|error| self.group().refuse_commit(step, error))?;
        self.group().share_replicas(&self.store, step, state, &self.warnings).map(|()| capture)
    }

    fn capture(&self, step: u64, state: &mut State<'_>) -> Result<Capture> {
        state.check()?;
        let values = Value::Map(std::mem::take(&mut state.values)).to_nodes()?;
        self.take_failure()?;
        self.trainer.warn_of_unmatched(false);
        // Among several ranks, it is checked where rank 0 can tell the others.
        if self.group().size() == 1 {
            self.check_step(step)?;
        }
        Ok(Capture {
            step,
            attempt: self.history.note_commit(),
            sessions: self.sessions.capture(),
            counters: self.counters.records(),
            values,
            host_memory: resident_bytes(),
            device_memory: state.device_memory_bytes,
        })
    }

    fn check_step(&self, step: u64) -> Result<()> {
        self.watcher().map_or(Ok(()), Watcher::check)?;
        match self.store.db.summary()?.checkpoint {
            Some(newest) if newest > step => Err(Error::StepBehind { path: self.store.db.root().into(), step, newest }),
            _ => Ok(()),
        }
    }

    fn commit_in_place(&self, capture: Capture, state: &State<'_>) -> Result<()> {
        // An idle staging buffer must not be what keeps this commit over the limit.
        if !Staging::has_room_to_write(state, &self.counters, &self.store) {
            *self.staging.lock() = None;
        }
        self.write(capture, &state.tensors)
    }

    fn write(&self, mut capture: Capture, tensors: &[StateTensor<'_>]) -> Result<()> {
        self.pruner.await_room();
        let (step, values) = (capture.step, std::mem::take(&mut capture.values));
        if self.group().size() == 1 && tensors.iter().all(|tensor| tensor.place.is_none()) {
            return self.record_commit(capture, Manifest::of_one(values, tensors), Batch::default());
        }
        let record = |manifest: Manifest<NewTensor<'_>>, batch| self.record_commit(capture, manifest, batch);
        let check = || self.check_step(step);
        let outcome = self.group().commit((&self.store, &self.counters), step, (values, tensors), check, record);
        self.release_packs();
        outcome
    }

    /// Adds the checkpoint to `batch`, and writes it.
    fn record_commit(&self, capture: Capture, manifest: Manifest<NewTensor<'_>>, mut batch: Batch) -> Result<()> {
        let Capture { step, attempt, mut sessions, counters, host_memory, device_memory, .. } = capture;
        let (skeleton, bytes) = self.sessions.stage_commit(&mut sessions, Encoded::new(manifest), &mut batch)?;
        batch.put_counters(&counters);
        let checkpoint = records::Checkpoint {
            time_ms: now_ms(),
            bytes,
            host_memory,
            device_memory,
            world_size: self.group().size(),
            skeleton,
            sessions: sessions.records(),
            best_by: self.pruner.retention.best_rule(&self.store)?,
            counters,
        };
        batch.put_checkpoint((attempt, step), &checkpoint);
        batch.summarise(move |summary| {
            (summary.step, summary.checkpoint, summary.unfinished) = (summary.step.max(step), Some(step), true);
        });
        let replaces = self.store.db.read(|view| view.checkpoint((attempt, step)))?.is_some();
        self.store.db.write(batch)?;
        self.sessions.confirm_commit(sessions);
        self.watcher().into_iter().for_each(Watcher::note_commit);
        if replaces {
            self.pruner.note_replaced();
        }
        self.pruner.prune(&self.history, &self.health, false);
        Ok(())
    }

    /// Returns the failure of an asynchronous commit, once.
    pub(super) fn take_failure(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), |failure| Err(failure.error))
    }
}

impl PendingCommit {
    /// The step that is being committed.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// Whether it has succeeded or failed, so that [`PendingCommit::wait`] returns at once.
    pub fn done(&self) -> bool {
        self.process.check(&self.root).is_err() || self.outcome.update(|outcome| outcome.is_some())
    }

    /// Waits until the commit is durable, or has failed.
    pub fn wait(&self) -> Result<()> {
        self.process.check(&self.root)?;
        let result = self.outcome.wait(|outcome| outcome.clone())?;
        if let Some(core) = self.core.upgrade() {
            core.failure.lock().take_if(|failure| Arc::ptr_eq(&failure.outcome, &self.outcome));
        }
        result
    }
}

impl fmt::Debug for PendingCommit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PendingCommit(step {})", self.step)
    }
}

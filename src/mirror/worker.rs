//! The thread that uploads while a trainer works, and the ways to wait for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::note::Note;
use super::uploader::{Gauge, INTERVAL, Uploader};
use super::{PATIENCE, pause_after};
use crate::error::IoContext;
use crate::store::{Database, Store, WriterLock};
use crate::wait::{POLL, Watched};
use crate::{Error, Result, Warning};

/// However often a trainer commits, heads are published at most this often, unless someone is waiting.
const LEAST_GAP: Duration = Duration::from_secs(1);

pub(crate) struct Worker {
    pub watcher: Watcher,
}

/// Follows a [`Worker`], and does not keep it going.
#[derive(Clone)]
pub(crate) struct Watcher {
    state: Arc<Watched<State>>,
    gauge: Arc<Gauge>,
}

#[derive(Default)]
struct State {
    /// Whether there has been a commit, or a wait, since the last step began.
    committed: bool,
    awaited: bool,
    /// How many steps have begun.
    steps: u64,
    /// A failure that has lasted, with the number of the last step that met it.
    failure: Option<(Error, u64)>,
    /// Set if nothing can be uploaded any more.
    ended: Option<Error>,
    /// The thread leaves it here once it has been asked to pause.
    idle: Option<Uploader>,
}

impl Worker {
    pub fn start(uploader: Uploader, store: &Store) -> Result<Self> {
        let watcher = Watcher { state: Arc::default(), gauge: uploader.gauge.clone() };
        let (state, root) = (watcher.state.clone(), store.db.root().to_owned());
        let work = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(uploader, &state)));
            state.update(|state| match outcome.unwrap_or_else(|panic| Err(Error::panicked(root, panic))) {
                Ok(uploader) => state.idle = Some(uploader),
                Err(error) => state.ended = Some(error),
            })
        };
        let thread = std::thread::Builder::new().name("lastgood-mirror".into()).spawn(work);
        thread.doing("start a thread for", store.db.root()).map(|_| Worker { watcher })
    }

    /// Ends the thread, and uploads the rest on this one.
    pub fn finish(&self) -> Result<()> {
        let Watcher { state, gauge } = &self.watcher;
        gauge.pause.store(true, SeqCst);
        let uploader = state.wait(|state| state.idle.take().map(Ok).or_else(|| state.ended.clone().map(Err)))??;
        uploader.complete(&|_, _| ()).map(drop)
    }
}

impl Watcher {
    pub fn note(&self) -> Note {
        let mut note = self.gauge.note.lock().clone();
        note.record.waiting_bytes = self.gauge.waiting_bytes.load(SeqCst);
        note
    }

    /// The bytes that have been sent, and those that are waiting.
    pub fn progress(&self) -> (u64, u64) {
        (self.gauge.sent_bytes.load(SeqCst), self.gauge.waiting_bytes.load(SeqCst))
    }

    /// Fails once another writer has taken the bucket over.
    pub fn check(&self) -> Result<()> {
        self.state
            .update(|state| state.ended.clone().filter(|error| matches!(error, Error::Replaced { .. })))
            .map_or(Ok(()), Err)
    }

    pub fn note_commit(&self) {
        self.state.update(|state| state.committed = true);
    }

    /// Waits until the bucket has all that the journal has now.
    pub fn wait(&self, db: &Database) -> Result<()> {
        let goal = self.goal(db)?;
        self.state.wait(|state| {
            // Another thread is closing the run, and uploads the rest itself.
            let closed = || db.check_open().err().filter(|_| self.gauge.pause.load(SeqCst)).map(Err);
            self.judge(state, goal).or_else(closed)
        })?
    }

    /// What a wait that begins now is for.
    pub(super) fn goal(&self, db: &Database) -> Result<Goal> {
        Ok(Goal { entry: db.head()?.sequence, steps: self.state.update(|state| state.steps) })
    }

    /// How a wait has ended, if it has.
    pub(super) fn outcome(&self, goal: Goal) -> Option<Result<()>> {
        self.state.update(|state| self.judge(state, goal))
    }

    fn judge(&self, state: &mut State, Goal { entry, steps }: Goal) -> Option<Result<()>> {
        let failure = state.failure.as_ref().filter(|(_, step)| *step > steps).map(|(error, _)| error);
        let outcome = state.ended.as_ref().or(failure).cloned().map(Err);
        let outcome = outcome.or_else(|| self.gauge.note.lock().record.covers(entry).then_some(Ok(())));
        state.awaited |= outcome.is_none();
        outcome
    }
}

/// The journal's entry that a wait is for. Only a failure after the steps that had begun by then ends it.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    entry: u64,
    steps: u64,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.watcher.gauge.pause.store(true, SeqCst);
    }
}

fn work(mut uploader: Uploader, state: &Watched<State>) -> Result<Uploader> {
    let (gauge, stop, warnings) =
        (uploader.gauge.clone(), uploader.settings.stop.clone(), uploader.settings.warnings.clone());
    // Since when it has failed without sending anything, and how often in a row.
    let (mut since, mut failures) = (Instant::now(), 0);
    while !gauge.pause.load(SeqCst) {
        let started = Instant::now();
        let step = state.update(|state| {
            (state.committed, state.awaited, state.steps) = (false, false, state.steps + 1);
            state.steps
        });
        let outcome = uploader.step(&|_, _| ());
        let is_settled = matches!(outcome, Ok(true));
        since = gauge.progress_since(if failures == 0 { started } else { since });
        failures = if outcome.is_ok() { 0 } else { failures + 1 };
        match outcome {
            Ok(_) => _ = state.update(|state| state.failure.take()).map(|_| uploader.note_failure(None)),
            Err(Error::Mirror { refused: false, .. }) if since.elapsed() < PATIENCE => {}
            Err(cause) => {
                // Whoever hears of the failure must find the next commit refused.
                let is_new = state.update(|state| {
                    state.ended = uploader.has_ended().then(|| cause.clone());
                    state.failure.replace((cause.clone(), step)).is_none()
                });
                if is_new || uploader.has_ended() {
                    uploader.note_failure(Some(&cause));
                    warnings.push(Warning::NotMirrored { cause: cause.clone() });
                }
                if uploader.has_ended() {
                    return Err(cause);
                }
            }
        }
        let ended = Instant::now();
        state.wait(|state| {
            let is_due = match failures {
                0 if !is_settled || state.awaited || (state.committed && stop.load(SeqCst)) => true,
                0 => started.elapsed() >= if state.committed { LEAST_GAP } else { INTERVAL },
                _ => ended.elapsed() >= pause_after(failures),
            };
            (is_due || gauge.pause.load(SeqCst)).then_some(())
        })?;
    }
    Ok(uploader)
}

/// As [`Watcher::wait`], for another rank than 0 whose transport has no background. It has only the folder's note to go by.
pub(crate) fn wait_for_writer(store: &Store, note: impl Fn() -> Result<Note>) -> Result<()> {
    let (head, idle) = (store.db.head()?, Watched::<()>::default());
    loop {
        let (is_alive, note) = (WriterLock::holder(store.db.dir()).is_some(), note()?);
        let failure = note.record.failure.clone().or((!is_alive).then(|| "rank 0 no longer has the run open".into()));
        match failure {
            _ if note.record.covers(head.sequence) => return Ok(()),
            Some(detail) => return Err(Error::lost_rank(0, detail)),
            None => idle.wait_for(POLL, |()| None::<()>)?,
        };
    }
}

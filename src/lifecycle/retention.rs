//! Which checkpoints a run keeps, and the removal of the rest after each commit.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::{CheckpointInfo, Row, Spans};
use crate::debugger::{Health, Recordings};
use crate::format::records::PackContent;
use crate::history::History;
use crate::store::{Batch, Store, Sweep};
use crate::{Error, Result, Warning};

/// A sweep reads the records of all kept checkpoints, so it waits until one in so many of them has gone.
const SWEEP_ONE_IN: usize = 16;

/// Whether a low or a high value is best.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Goal {
    /// As for a loss.
    Min,
    /// As for an accuracy.
    Max,
}

/// Which checkpoints to keep. By default that is all of them.
///
/// With any rule, it is those that some rule names, and always the newest and the last good one.
/// Checkpoints of abandoned attempts stay until [`Run::gc`](crate::Run::gc) is told to drop them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retention {
    last: Option<u64>,
    every: Option<u64>,
    best: Option<(String, Goal)>,
}

impl Retention {
    /// Keeps every checkpoint.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Keeps the newest `count` checkpoints.
        keep_last(count: u64) => last = Some(count);
        /// Keeps the checkpoints whose step is a multiple of `steps`.
        keep_every(steps: u64) => every = Some(steps);
        /// Keeps the checkpoint with the best value of a scalar, logged at exactly its step and before
        /// the next commit. NaN never wins, and of equals the earliest does.
        keep_best(name: impl Into<String>, goal: Goal) => best = Some((name.into(), goal));
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.last == Some(0) || self.every == Some(0) {
            true => Err(Error::Invalid("keep_last and keep_every must be 1 or more".into())),
            false => Ok(()),
        }
    }

    /// A rule that names no checkpoint, as after a typing error, would remove the very one that it was meant to keep.
    pub(super) fn check_scored(&self, history: &History, all: &[CheckpointInfo]) -> Result<()> {
        let Some((name, _)) = &self.best else { return Ok(()) };
        if self.best_of(history, None, all)?.is_some() {
            return Ok(());
        }
        history.series(None, 0, name, 0..=0)?;
        Err(Error::Invalid(format!("{name} has no value at any checkpoint's step, so none is the best")))
    }

    /// The scalar that "best" stands for and whether its highest value wins: by this rule, or else by the run's last.
    pub(crate) fn best_rule(&self, store: &Store) -> Result<Option<(String, bool)>> {
        let own = self.best.as_ref().map(|(name, goal)| (name.clone(), *goal == Goal::Max));
        own.map_or_else(|| store.db.read(|view| view.best_rule()), |own| Ok(Some(own)))
    }

    /// The step of the best among the checkpoints of a timeline.
    pub(crate) fn best_of(
        &self,
        history: &History,
        attempt: Option<u32>,
        all: &[CheckpointInfo],
    ) -> Result<Option<u64>> {
        let Some((name, highest)) = self.best_rule(&history.store)? else { return Ok(None) };
        let series = match history.series(attempt, 0, &name, 0..=u64::MAX) {
            Err(Error::Unknown { .. }) => return Ok(None),
            other => other?,
        };
        let scored = all.iter().filter_map(|checkpoint| {
            let value = series.values[series.steps.binary_search(&checkpoint.step).ok()?];
            (!value.is_nan()).then_some((checkpoint.step, if highest { -value } else { value }))
        });
        Ok(scored.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(step, _)| step))
    }

    /// The rows of the timeline's checkpoints that it does not keep. A step that two attempts committed has two.
    pub(super) fn unwanted(
        &self,
        history: &Arc<History>,
        health: &Health,
        all: &[CheckpointInfo],
    ) -> Result<HashSet<Row>> {
        let older = all.iter().rev().skip(self.last.unwrap_or(1) as usize).map(|checkpoint| checkpoint.step);
        let mut steps: HashSet<u64> = older.filter(|step| self.every.is_none_or(|every| step % every != 0)).collect();
        if *self == Retention::default() || steps.is_empty() {
            return Ok(HashSet::new());
        }
        // The last good one is chosen without a look at each pack, which would be paid at every commit.
        let bad = health.first_bad_step(&Recordings::new(history.clone(), None))?;
        let good = all.iter().map(|checkpoint| checkpoint.step).rfind(|&step| bad.is_none_or(|bad| step < bad));
        good.iter().chain(&self.best_of(history, None, all)?).for_each(|spared| _ = steps.remove(spared));
        history.store.db.read(|view| {
            let (spans, keys) = (Spans::read(view, None)?, view.checkpoint_keys()?.into_iter());
            Ok(keys
                .filter(|&(attempt, step)| steps.contains(&step) && spans.contains(attempt, step))
                .map(Row::Checkpoint)
                .collect())
        })
    }
}

/// Applies a writer's retention after each commit.
pub(crate) struct Pruner {
    pub retention: Retention,
    state: Mutex<Pruning>,
}

#[derive(Default)]
struct Pruning {
    /// How many checkpoints were removed or replaced since the last sweep.
    unswept: usize,
    warned_of_failure: bool,
    warned_of_best: bool,
}

impl Pruner {
    pub fn new(retention: Retention) -> Self {
        Pruner { retention, state: Mutex::default() }
    }

    /// Notes that a commit has replaced a checkpoint, whose data a sweep may then free.
    pub fn note_replaced(&self) {
        self.state.lock().unswept += 1;
    }

    /// The caller holds the commit lock. A failure leaves more than was asked, so it only warns.
    pub fn prune(&self, history: &Arc<History>, health: &Health, closing: bool) {
        let state = &mut *self.state.lock();
        if let Err(cause) = crate::interruptible(|| false, || self.try_prune(state, history, health, closing))
            && !std::mem::replace(&mut state.warned_of_failure, true)
        {
            history.warnings.push(Warning::NotPruned { cause });
        }
    }

    fn try_prune(&self, state: &mut Pruning, history: &Arc<History>, health: &Health, closing: bool) -> Result<()> {
        let (retention, store) = (&self.retention, &history.store);
        if *retention == Retention::default() && state.unswept == 0 {
            return Ok(());
        }
        let all = store.db.read(|view| view.checkpoints(None))?;
        let (doomed, mut batch) = (retention.unwanted(history, health, &all)?, Batch::default());
        // Once a checkpoint has a score it stays, so one look is enough.
        if let Some((name, _)) = &retention.best
            && (!doomed.is_empty() || (closing && !all.is_empty()))
            && !std::mem::replace(&mut state.warned_of_best, true)
            && retention.best_of(history, None, &all)?.is_none()
        {
            history.warnings.push(Warning::NoBest { name: name.clone(), logged: history.scalar_names(None, 0)? });
        }
        doomed.iter().for_each(|row| batch.remove_row(row));
        state.unswept += doomed.len();
        if state.unswept == 0 || (!closing && state.unswept * SWEEP_ONE_IN < all.len()) {
            return store.blobs.sweep(&Sweep::default(), batch);
        }
        let (pinned, of_tensors) = (store.blobs.pinned(), |content| content == PackContent::Tensors);
        let (dead, sweep) = store.db.read(|view| {
            let reach = view.reach(view.tensor_roots()?.into_iter().filter(|row| !doomed.contains(row)))?;
            let needed =
                |content, hash: &_| !of_tensors(content) || reach.chunks.contains(hash) || pinned.contains(hash);
            let dead = Vec::from_iter(view.snapshot_rows()?.filter(|row| !reach.rows.contains(row)));
            Ok((dead, Sweep::plan(view, needed, of_tensors, &reach.packs)?))
        })?;
        dead.iter().for_each(|row| batch.remove_row(row));
        store.blobs.sweep(&sweep, batch).map(|()| state.unswept = 0)
    }
}

//! Which checkpoints a run keeps, and the removal of the rest after each commit.

use std::collections::{BTreeSet, HashSet};

use super::references::{CheckpointKey, References};
use super::timeline::checkpoints;
use super::{CheckpointInfo, Core, Timeline};
use crate::debugger::Spans;
use crate::storage::records::PackContent;
use crate::storage::tables::{CHECKPOINTS, SNAPSHOTS};
use crate::storage::{Batch, Sweep, View};
use crate::{Error, Result, Warning};

/// A sweep reads the records of all kept checkpoints, so it waits until this share of them is gone.
const SWEEP_SHARE: usize = 16;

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
/// Checkpoints of abandoned attempts stay until [`Run::gc`](super::Run::gc) is told to drop them.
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

    /// Keeps the newest `count` checkpoints.
    #[must_use]
    pub fn keep_last(mut self, count: u64) -> Self {
        self.last = Some(count);
        self
    }

    /// Keeps the checkpoints whose step is a multiple of `steps`.
    #[must_use]
    pub fn keep_every(mut self, steps: u64) -> Self {
        self.every = Some(steps);
        self
    }

    /// Keeps the checkpoint with the best value of a scalar, logged at exactly its step and before
    /// the next commit. NaN never wins, and of equals the earliest does.
    #[must_use]
    pub fn keep_best(mut self, name: impl Into<String>, goal: Goal) -> Self {
        self.best = Some((name.into(), goal));
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.last == Some(0) || self.every == Some(0) {
            true => Err(Error::Invalid("keep_last and keep_every must be 1 or more".into())),
            false => Ok(()),
        }
    }

    /// A rule that names no checkpoint, as after a typing error, would remove the very one that it was meant to keep.
    pub(super) fn check_scored(&self, timeline: Timeline<'_>, all: &[CheckpointInfo]) -> Result<()> {
        let Some(rule @ (name, _)) = self.best() else { return Ok(()) };
        if timeline.best_of(all, Some(rule))?.is_some() {
            return Ok(());
        }
        timeline.scalars(name)?;
        Err(Error::Invalid(format!("{name} has no value at any checkpoint's step, so none is the best")))
    }

    pub(super) fn best(&self) -> Option<&(String, Goal)> {
        self.best.as_ref()
    }

    /// The steps of the timeline's checkpoints that it does not keep.
    pub(super) fn unwanted(&self, timeline: Timeline<'_>, all: &[CheckpointInfo]) -> Result<BTreeSet<u64>> {
        let older = all.iter().rev().skip(self.last.unwrap_or(1) as usize).map(|checkpoint| checkpoint.step);
        let mut steps: BTreeSet<u64> = older.filter(|step| self.every.is_none_or(|every| step % every != 0)).collect();
        if *self == Retention::default() {
            steps.clear();
        }
        if !steps.is_empty() {
            // Without a look at each pack, which would be paid at every commit.
            let good = super::debugging::before(all, timeline.first_bad_step()?).next_back();
            let spared = [good.map(|checkpoint| checkpoint.step), timeline.best_of(all, self.best())?];
            steps.retain(|step| !spared.contains(&Some(*step)));
        }
        Ok(steps)
    }
}

impl Timeline<'_> {
    /// The best checkpoint by `rule`, or else by the last rule that the run was written with.
    pub(super) fn best_of(&self, all: &[CheckpointInfo], rule: Option<&(String, Goal)>) -> Result<Option<u64>> {
        let stored = self.core.store.read(stored_rule)?;
        let Some((name, goal)) = rule.or(stored.as_ref()) else { return Ok(None) };
        let series = match self.rank(0).scalars(name) {
            Err(Error::Unknown { .. }) => return Ok(None),
            other => other?,
        };
        let sign = if *goal == Goal::Min { 1.0 } else { -1.0 };
        let scored = all.iter().filter_map(|checkpoint| {
            let value = series.values[series.steps.binary_search(&checkpoint.step).ok()?];
            (!value.is_nan()).then_some((checkpoint.step, sign * value))
        });
        Ok(scored.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(step, _)| step))
    }
}

/// The scalar and the goal that "best" stands for, as the newest checkpoint that has them says.
fn stored_rule(view: View<'_>) -> Result<Option<(String, Goal)>> {
    let newest = view.range(CHECKPOINTS, ..).next_back().transpose()?;
    let rule = newest.and_then(|(_, checkpoint)| checkpoint.owned().best_by);
    Ok(rule.map(|(name, highest)| (name, if highest { Goal::Max } else { Goal::Min })))
}

/// The records of these steps on the timeline. A step that two attempts committed has two.
pub(super) fn keys_of(view: View<'_>, steps: &BTreeSet<u64>) -> Result<HashSet<CheckpointKey>> {
    let spans = Spans::read(view, None)?;
    let keys: Vec<CheckpointKey> = view.range(CHECKPOINTS, ..).map(|row| Ok(row?.0)).collect::<Result<_>>()?;
    Ok(keys.into_iter().filter(|&(attempt, step)| steps.contains(&step) && spans.contains(attempt, step)).collect())
}

/// What a writer remembers between two applications of its retention.
#[derive(Default)]
pub(super) struct Pruning {
    /// How many checkpoints were removed or replaced since the last sweep.
    pub unswept: usize,
    warned_of_failure: bool,
    warned_of_best: bool,
}

impl Core {
    /// The rule that a new checkpoint records for "best".
    pub(super) fn best_rule(&self) -> Result<Option<(String, bool)>> {
        let rule = self.retention.best().cloned().or(self.store.read(stored_rule)?);
        Ok(rule.map(|(name, goal)| (name, goal == Goal::Max)))
    }

    /// Applies retention; the caller holds the turn. A failure leaves more than was asked, so it only warns.
    pub(super) fn prune(&self, closing: bool) {
        let pruning = &mut *self.pruning.lock();
        if let Err(cause) = crate::interruptible(|| false, || self.try_prune(pruning, closing))
            && !std::mem::replace(&mut pruning.warned_of_failure, true)
        {
            self.warnings.push(Warning::NotPruned { cause });
        }
    }

    fn try_prune(&self, pruning: &mut Pruning, closing: bool) -> Result<()> {
        if self.retention == Retention::default() && pruning.unswept == 0 {
            return Ok(());
        }
        let timeline = Timeline { core: self, attempt: None, rank: 0 };
        let all = self.store.read(|view| checkpoints(view, None))?;
        let steps = self.retention.unwanted(timeline, &all)?;
        if let Some(rule @ (name, _)) = self.retention.best()
            && (!steps.is_empty() || (closing && !all.is_empty()))
            && !pruning.warned_of_best
        {
            // Once a checkpoint has a score it stays, so one look settles this.
            pruning.warned_of_best = true;
            if timeline.best_of(&all, Some(rule))?.is_none() {
                self.warnings.push(Warning::NoBest { name: name.clone(), logged: timeline.scalar_names()? });
            }
        }

        let (keys, mut batch) = (self.store.read(|view| keys_of(view, &steps))?, Batch::default());
        keys.iter().for_each(|key| batch.remove(CHECKPOINTS, key));
        pruning.unswept += keys.len();
        let mut sweep = Sweep::default();
        let sweeps = pruning.unswept > 0 && (closing || pruning.unswept * SWEEP_SHARE >= all.len());
        if sweeps {
            let pinned = self.store.pinned();
            let references;
            (references, sweep) = self.store.read(|view| {
                let references = References::of(view, |key| !keys.contains(&key), true)?;
                let needed = |content, hash: &_| {
                    content != PackContent::Tensors || references.chunks.contains(hash) || pinned.contains(hash)
                };
                let sweep = Sweep::plan(view, needed, |content| content == PackContent::Tensors, |_| true)?;
                Ok((references, sweep))
            })?;
            references.dead_snapshots.iter().for_each(|id| batch.remove(SNAPSHOTS, id));
        }
        self.store.sweep(&sweep, batch)?;
        if sweeps {
            pruning.unswept = 0;
        }
        Ok(())
    }
}

//! Which checkpoints a run keeps.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::best::{Steps, search};
use crate::catalog::{CheckpointInfo, Row, Spans};
use crate::debugger::{Health, Recordings};
use crate::format::records::Best;
use crate::history::History;
use crate::store::Store;
use crate::{Error, Result};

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
    pub(super) best: Option<(String, Goal)>,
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
        let Some(rule) = self.best_rule(&history.store)? else { return Ok(None) };
        let steps = all.iter().map(|checkpoint| (checkpoint.step, checkpoint.attempt)).collect();
        Ok(search(history, attempt, rule, &steps, None)?.winner.map(|(step, _)| step))
    }

    /// Brings a listing up to date, and returns the rows of the checkpoints that it does not keep.
    /// A step that two attempts committed has two.
    pub(super) fn unwanted(
        &self,
        history: &Arc<History>,
        health: &Health,
        listing: &mut Listing,
    ) -> Result<HashSet<Row>> {
        listing.update(&history.store, self.every)?;
        let newest =
            std::iter::successors(listing.steps.last(), |(step, _)| listing.steps.range(..(*step, 0)).next_back());
        let oldest_kept =
            newest.take(self.last.unwrap_or(1).max(listing.least) as usize).last().map_or(0, |(step, _)| *step);
        let mut steps: BTreeSet<u64> = listing.passing.range(..oldest_kept).copied().collect();
        if *self == Retention::default() || steps.is_empty() {
            return Ok(HashSet::new());
        }
        // The last good one is chosen without a look at each pack, which would be paid at every commit.
        let bad = health.first_bad_step(&Recordings::new(history.clone(), None))?;
        let good = bad.and_then(|bad| listing.steps.range(..(bad, 0)).next_back()).map(|(step, _)| *step);
        good.iter().chain(&self.best_in(history, listing)?).for_each(|spared| _ = steps.remove(spared));
        let keys = steps.into_iter().flat_map(|step| listing.steps.range((step, 0)..=(step, u32::MAX)));
        Ok(keys.map(|&(step, attempt)| Row::Checkpoint((attempt, step))).collect())
    }

    /// As [`Retention::best_of`], from where the last search of this listing ended.
    pub(super) fn best_in(&self, history: &History, listing: &mut Listing) -> Result<Option<u64>> {
        let Some(rule) = self.best_rule(&history.store)? else { return Ok(None) };
        let best = search(history, None, rule, &listing.steps, listing.best.as_ref())?;
        Ok(listing.best.insert(best).winner.map(|(step, _)| step))
    }
}

/// What retention knows of the timeline. It is kept from commit to commit, so that each costs only what has changed.
#[derive(Default)]
pub(super) struct Listing {
    /// The attempt that it was made in.
    attempt: Option<u32>,
    pub steps: Steps,
    /// The steps that `keep_every` does not keep.
    passing: BTreeSet<u64>,
    pub best: Option<Best>,
    /// So many of the newest are kept, whatever the rules say.
    pub least: u64,
}

impl Listing {
    fn update(&mut self, store: &Store, every: Option<u64>) -> Result<()> {
        let (attempt, spans, keys) = store.db.read(|view| {
            let spans = Spans::read(view, None)?;
            let attempt = spans.0.last().map(|(attempt, _)| *attempt);
            let newest = self.steps.last().map_or(0, |(step, _)| *step);
            let first = attempt.filter(|_| attempt == self.attempt).map_or((0, 0), |attempt| (attempt, newest));
            Ok((attempt, spans, view.checkpoint_keys_from(first)?))
        })?;
        if attempt != self.attempt {
            *self = Listing { attempt, best: self.best.take(), least: self.least, ..Listing::default() };
        }
        for (attempt, step) in keys.into_iter().filter(|(attempt, step)| spans.contains(*attempt, *step)) {
            self.steps.insert((step, attempt));
            self.passing.extend(every.is_none_or(|every| step % every != 0).then_some(step));
        }
        Ok(())
    }

    /// Notes that these rows were removed.
    pub fn remove(&mut self, rows: &HashSet<Row>) {
        for row in rows {
            if let Row::Checkpoint((attempt, step)) = *row {
                self.steps.remove(&(step, attempt));
                self.passing.remove(&step);
            }
        }
    }
}

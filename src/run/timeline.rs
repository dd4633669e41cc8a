//! The checkpoints and scalars of one line of attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::{Checkpoint, Core, Run, Which};
use crate::catalog::CheckpointInfo;
use crate::history::{Attempt, Media, MediaInfo, Point, ScalarSummary, Series};
use crate::wait::check_interrupt;
use crate::{Error, Result};

/// A history in which each step appears once: the run's own, or that of an abandoned attempt.
#[derive(Clone, Copy)]
pub struct Timeline<'a> {
    pub(super) core: &'a Core,
    pub(super) attempt: Option<u32>,
    pub(super) rank: u32,
}

impl Run {
    /// The run's timeline, without what its resumes have cut off.
    pub fn timeline(&self) -> Timeline<'_> {
        Timeline { core: &self.core, attempt: None, rank: 0 }
    }

    /// The timeline as it stood when `attempt` ended, which is where its crash is explained.
    pub fn timeline_of(&self, attempt: u32) -> Result<Timeline<'_>> {
        let ids: Vec<u32> = self.attempts()?.iter().map(|attempt| attempt.id).collect();
        match ids.contains(&attempt) {
            true => Ok(Timeline { core: &self.core, attempt: Some(attempt), rank: 0 }),
            false => Err(Error::unknown("attempt", attempt, ids)),
        }
    }

    /// Every attempt, in order.
    pub fn attempts(&self) -> Result<Vec<Attempt>> {
        self.core.store.db.flush()?;
        Attempt::all(&self.core.store)
    }

    /// The steps of the timeline's checkpoints, ascending.
    pub fn steps(&self) -> Result<Vec<u64>> {
        Ok(self.timeline().checkpoints()?.iter().map(|checkpoint| checkpoint.step).collect())
    }

    /// Reads a checkpoint, and leaves the timeline as it is.
    pub fn load(&self, which: impl Into<Which>) -> Result<Checkpoint> {
        self.timeline().load(which)
    }

    /// A scalar's values along the timeline.
    pub fn scalars(&self, name: &str) -> Result<Series> {
        self.timeline().scalars(name)
    }
}

impl Timeline<'_> {
    /// The same timeline with another rank's scalars and states, in place of rank 0's.
    #[must_use]
    pub fn rank(self, rank: u32) -> Self {
        Timeline { rank, ..self }
    }

    /// The ranks that have logged scalars in any attempt, ascending.
    pub fn scalar_ranks(&self) -> Result<Vec<u32>> {
        self.core.history.read(None, |view, _| view.scalar_ranks())
    }

    /// Its checkpoints, by ascending step. A writer first waits for a commit under way.
    pub fn checkpoints(&self) -> Result<Vec<CheckpointInfo>> {
        let store = &self.core.store;
        let _guard = store.commits.lock_to_read()?;
        store.db.read(|view| view.checkpoints(self.attempt))
    }

    /// For each of its attempts, the last step that no later resume cut off. Later events are not part of it.
    pub fn last_steps(&self) -> Result<BTreeMap<u32, u64>> {
        self.core.history.read(self.attempt, |_, spans| Ok(spans.0.iter().copied().collect()))
    }

    /// Reads one of its checkpoints. If retention removes the chosen one meanwhile, it chooses again.
    pub fn load(&self, which: impl Into<Which>) -> Result<Checkpoint> {
        let (which, mut tried) = (which.into(), None);
        loop {
            let info = self.choose(&self.checkpoints()?, which)?;
            match Checkpoint::read(self.core, info.key(), self.rank) {
                Err(Error::Removed { .. }) if !matches!(which, Which::Step(_)) && tried != Some(info) => {
                    check_interrupt()?;
                    tried = Some(info);
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) fn choose(&self, checkpoints: &[CheckpointInfo], which: Which) -> Result<CheckpointInfo> {
        let (step, wanted) = match which {
            Which::Newest => (checkpoints.last().map(|checkpoint| checkpoint.step), "to load".into()),
            Which::Step(step) => (Some(step), format!("at step {step}{}", nearest(checkpoints, step))),
            Which::Best => (
                self.core.pruner.retention.best_of(&self.core.history, self.attempt, checkpoints)?,
                "with a keep_best score".into(),
            ),
            Which::Good => (self.last_good_of(checkpoints)?, "from before the run went wrong".into()),
        };
        let found = checkpoints.iter().find(|checkpoint| Some(checkpoint.step) == step);
        found
            .copied()
            .ok_or_else(|| Error::unknown("checkpoint", wanted, checkpoints.iter().map(|checkpoint| checkpoint.step)))
    }

    /// The names of its scalars, sorted.
    pub fn scalar_names(&self) -> Result<Vec<String>> {
        self.core.history.scalar_names(self.attempt, self.rank)
    }

    /// The last, lowest and highest value of each scalar, by name. It reads hardly any of the values.
    pub fn scalar_summaries(&self) -> Result<Vec<ScalarSummary>> {
        self.core.history.summaries(self.attempt, self.rank)
    }

    /// A scalar's values. It is an error if the run has never logged that name.
    pub fn scalars(&self, name: &str) -> Result<Series> {
        self.scalars_in(name, 0..=u64::MAX)
    }

    /// A scalar's values within a range of steps.
    pub fn scalars_in(&self, name: &str, steps: RangeInclusive<u64>) -> Result<Series> {
        self.core.history.series(self.attempt, self.rank, name, steps)
    }

    /// Its texts, images and the like, by name and step, without their bytes.
    pub fn media_list(&self) -> Result<Vec<MediaInfo>> {
        self.core.history.media_list(self.attempt, self.rank)
    }

    /// The media of one name within a range of steps, each with its step. It is an error if the timeline has no such name.
    pub fn media(&self, name: &str, steps: RangeInclusive<u64>) -> Result<Vec<(u64, Media)>> {
        let found = self.core.history.media((self.attempt, self.rank), name, &steps)?;
        if found.is_empty() {
            let names = BTreeSet::from_iter(self.media_list()?.into_iter().map(|it| it.name));
            names.contains(name).then_some(()).ok_or_else(|| Error::unknown("media", name, &names))?;
        }
        Ok(found)
    }

    /// The config of its last attempt.
    pub(crate) fn config(&self) -> Result<crate::Value> {
        let last = Attempt::all(&self.core.store)?.into_iter().rfind(|it| self.attempt.is_none_or(|id| id == it.id));
        Ok(last.map(|attempt| attempt.config).unwrap_or_default())
    }

    /// A scalar's values with their wall times, for an export.
    pub(crate) fn timed_scalars(&self, name: &str) -> Result<Vec<Point>> {
        self.core.history.timed_series(self.attempt, self.rank, name)
    }
}

/// Names the checkpoints on either side of a step, since a long list of them is shown without its middle.
fn nearest(checkpoints: &[CheckpointInfo], step: u64) -> String {
    let next = checkpoints.partition_point(|checkpoint| checkpoint.step < step);
    match (next.checked_sub(1).map(|before| checkpoints[before].step), checkpoints.get(next).map(|it| it.step)) {
        (Some(before), Some(after)) => format!(" (the nearest are {before} and {after})"),
        (Some(only), None) | (None, Some(only)) => format!(" (the nearest is {only})"),
        (None, None) => String::new(),
    }
}

//! Recording, watchpoints, replay and the debugger, as a run offers them.

use std::path::Path;

use super::{Run, Status, Summary, Timeline};
use crate::catalog::{CheckpointInfo, Row, StreamKind};
use crate::debugger::{
    Body, Command, Debugger, Device, Graph, Health, Recording, Recordings, Replay, Watchpoint, replay,
};
use crate::{Error, ErrorKind, Result, Warning};

impl Run {
    /// Records each tensor's statistics and hash, in order, and judges it against the watchpoints.
    ///
    /// A new step first ends the one before, as [`Run::end_step`] does.
    pub fn record<'a>(&self, step: u64, tensors: impl IntoIterator<Item = Recording<'a>>) -> Result<()> {
        self.core.trainer.record(step, tensors.into_iter())
    }

    /// Says that the step's tensors are all recorded. This is where a debugger or a hit pauses the trainer.
    pub fn end_step(&self) -> Result<()> {
        self.core.trainer.end_step()
    }

    /// Whether a hit on a logged scalar has asked for a pause between two steps. [`Run::end_step`] makes that pause.
    pub fn pause_due(&self) -> bool {
        self.core.trainer.pause_due()
    }

    /// Notes which data a step trains on, so that a replay can name the batch.
    pub fn record_batch(&self, step: u64, batch: crate::Value) -> Result<()> {
        self.stream(StreamKind::Tensor).note(step, Body::Batch(batch))
    }

    /// Records a rank's graph, and the device that it runs on.
    pub fn record_graph(&self, rank: u32, graph: Graph, device: Device) -> Result<()> {
        self.core.trainer.describe(rank, graph, device)
    }

    /// Sets a watchpoint, and returns its id. It stays set, through resumes too, until it is deleted.
    pub fn watch(&self, watchpoint: Watchpoint) -> Result<u64> {
        Ok(self.core.trainer.change_watchpoints(&Command::Watch(watchpoint))?.unwrap_or_default())
    }

    /// Deletes a watchpoint.
    pub fn unwatch(&self, id: u64) -> Result<()> {
        self.core.trainer.change_watchpoints(&Command::Unwatch(Some(id))).map(drop)
    }

    /// Deletes every watchpoint.
    pub fn unwatch_all(&self) -> Result<()> {
        self.core.trainer.change_watchpoints(&Command::Unwatch(None)).map(drop)
    }

    /// Dismisses the hits so far of one watchpoint, even a deleted one, or of all.
    ///
    /// They are no longer listed, and no longer hold the last good checkpoint back. Later hits count again.
    pub fn dismiss(&self, watchpoint: Option<u64>) -> Result<()> {
        if let Some(id) = watchpoint.filter(|_| self.core.store.db.rank() == 0) {
            self.timeline().recordings().check_known(id)?;
        }
        self.core.trainer.dismiss(watchpoint)
    }

    /// Gives the run at `path` a [`Command::Dismiss`] or a [`Command::Unwatch`] from outside, and leaves its status.
    ///
    /// If a trainer is writing the run, that takes the command.
    pub fn amend(path: impl AsRef<Path>, command: Command) -> Result<()> {
        if !matches!(command, Command::Dismiss(_) | Command::Unwatch(_)) {
            return Err(Error::Invalid("a run is amended only by a dismissal, or by deleting watchpoints".into()));
        }
        let (path, reader) = (path.as_ref(), Run::open_readonly(&path)?);
        if let Command::Dismiss(Some(id)) = command {
            reader.timeline().recordings().check_known(id)?;
        }
        if let Status::Live { .. } = Summary::read(path)?.status {
            return reader.live_debugger().send(command).map(drop);
        }
        Run::maintain(path, |run| match command {
            Command::Dismiss(id) => run.core.trainer.dismiss(id),
            other => run.core.trainer.change_watchpoints(&other).map(drop),
        })
    }

    /// Whether a debugger, a hit or [`Run::request_stop`] has asked the loop to stop.
    pub fn stop_requested(&self) -> bool {
        self.core.trainer.stop_requested()
    }

    /// Sets [`Run::stop_requested`], and releases a paused trainer. It takes no lock.
    pub fn request_stop(&self) {
        self.core.trainer.request_stop();
    }

    /// A debugger for the trainer that is writing this run. Use it on a reader.
    pub fn live_debugger(&self) -> Debugger {
        Debugger::live(self.timeline().recordings())
    }
}

impl Timeline<'_> {
    /// Its recorded tensors, graphs and hits.
    pub fn recordings(&self) -> Recordings {
        Recordings::new(self.core.history.clone(), self.attempt)
    }

    /// A debugger that steps through it from step 0.
    pub fn debugger(&self) -> Result<Debugger> {
        Debugger::replay(self.recordings(), self.core.counters.clone())
    }

    /// Judges its tensors against watchpoints, which need not have been set in training.
    /// With none, it looks for NaNs and infinities in the tensors and the scalars.
    pub fn replay(&self, watchpoints: &[Watchpoint]) -> Result<Replay> {
        let mut replay = replay(&self.recordings(), self.core.counters.clone(), watchpoints)?;
        let live = self.recordings().first_hit_step()?;
        replay.first_bad_step = replay.first_bad_step.into_iter().chain(live).min();
        replay.last_good = self.last_present_before(&self.checkpoints()?, replay.first_bad_step)?;
        Ok(replay)
    }

    /// The newest checkpoint before the first live hit, and before any logged or recorded name
    /// turned non-finite and stayed so.
    ///
    /// One that needs a missing or shortened pack is passed over, with a warning. No tensor is read.
    pub fn last_good(&self) -> Result<Option<u64>> {
        self.last_good_of(&self.checkpoints()?)
    }

    /// The step that [`Timeline::last_good`] stays before, if the run has gone wrong.
    pub fn first_bad_step(&self) -> Result<Option<u64>> {
        Ok(self.faults()?.into_iter().flatten().min())
    }

    /// The step from which some logged or recorded name has stayed NaN or infinite.
    pub fn non_finite_from(&self) -> Result<Option<u64>> {
        Ok(self.faults()?[0])
    }

    fn faults(&self) -> Result<[Option<u64>; 2]> {
        match self.attempt {
            None => self.core.health.faults(&self.recordings()),
            Some(_) => Health::default().faults(&self.recordings()),
        }
    }

    pub(super) fn last_good_of(&self, checkpoints: &[CheckpointInfo]) -> Result<Option<u64>> {
        self.last_present_before(checkpoints, self.first_bad_step()?)
    }

    fn last_present_before(&self, checkpoints: &[CheckpointInfo], bad: Option<u64>) -> Result<Option<u64>> {
        let store = &self.core.store;
        for info in checkpoints.iter().rev().filter(|info| bad.is_none_or(|bad| info.step < bad)) {
            let needs = store.db.read(|view| view.reach([Row::Checkpoint(info.key())]))?.needs;
            match store.blobs.check_lengths(&needs) {
                Err(cause) if cause.kind() == ErrorKind::Damage => {
                    self.core.warnings.push(Warning::SkippedCheckpoint { step: info.step, cause })
                }
                // A live writer has removed it since the listing, which whoever loads it will find.
                Ok(()) | Err(Error::Removed { .. }) => return Ok(Some(info.step)),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

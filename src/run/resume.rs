//! Rewinds a run to a checkpoint.

use super::timeline::checkpoints;
use super::{Checkpoint, CheckpointInfo, Core, Run, Which};
use crate::debugger::Expected;
use crate::memory::Counters;
use crate::storage::Batch;
use crate::{Error, ErrorKind, Result, Tensor, Warning};

/// A state up to this size is verified before it is handed over, which takes next to no time.
const VERIFY_FIRST_BYTES: u64 = 256 << 20;

impl Run {
    /// Rewinds the run to a checkpoint, which it verifies and returns, and starts a new attempt.
    ///
    /// The sessions and the reservations become the checkpoint's. Later steps leave the timeline,
    /// but stay readable through [`Run::timeline_of`]. [`Which::Newest`] passes over damaged
    /// checkpoints with a warning, and gives `None` only if the run has no checkpoint at all.
    pub fn resume(&self, which: impl Into<Which>) -> Result<Option<Checkpoint>> {
        self.resume_with(which, |checkpoint| self.core.check_state(checkpoint))
    }

    /// As [`Run::resume`], but `restore` reads the tensors, so that a large state is read only once.
    ///
    /// If `restore` meets damage, it is called again with an older checkpoint. Any other error
    /// from it ends the resume, and leaves the run as it was. It must not commit or use sessions.
    pub fn resume_with(
        &self,
        which: impl Into<Which>,
        mut restore: impl FnMut(&Checkpoint) -> Result<()>,
    ) -> Result<Option<Checkpoint>> {
        let (core, which) = (&**self.core, which.into());
        let _turn = core.store.turn()?;
        core.take_failure()?;
        core.store.flush()?;
        let all = core.store.read(|view| checkpoints(view, None))?;
        // A script that always asks for the last good step must be able to start, too.
        let starts = all.is_empty() && !matches!(which, Which::Step(_));
        let candidates =
            if starts || which == Which::Newest { all } else { vec![self.timeline().choose(&all, which)?] };
        if candidates.is_empty() {
            return core.rewind_to_start().map(|()| None);
        }
        let mut skipped = Vec::new();
        for &info in candidates.iter().rev() {
            match core.rewind(info, &mut restore) {
                Ok(checkpoint) => {
                    for (step, cause) in skipped {
                        core.warnings.push(Warning::SkippedCheckpoint { step, cause });
                    }
                    return Ok(Some(checkpoint));
                }
                Err(cause) if cause.kind() == ErrorKind::Damage && which == Which::Newest => {
                    skipped.push((info.step, cause))
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::NoWholeCheckpoint { path: self.path().to_owned(), newest: Box::new(skipped.swap_remove(0).1) })
    }
}

impl Core {
    fn rewind(&self, info: CheckpointInfo, restore: &mut impl FnMut(&Checkpoint) -> Result<()>) -> Result<Checkpoint> {
        let checkpoint = Checkpoint::read(self, info)?;
        let mut batch = Batch::default();
        let sessions = self.sessions.stage_rewind(&checkpoint.record.sessions, &mut batch)?;
        Tensor::check(&self.store, sessions.other_tensors())?;
        if info.bytes <= VERIFY_FIRST_BYTES {
            self.check_state(&checkpoint)?;
        }
        restore(&checkpoint)?;

        let counters = self.counters.detached();
        counters.rewind(&checkpoint.record.counters);
        Counters::stage(&counters.records(), &mut batch);
        self.begin_attempt(info.attempt, Some(info.step), batch)?;
        self.sessions.confirm_rewind(sessions);
        self.counters.rewind(&checkpoint.record.counters);
        Ok(checkpoint)
    }

    /// Without a checkpoint the caller's own set-up is step 0, so the base and the counters stay.
    fn rewind_to_start(&self) -> Result<()> {
        let mut batch = Batch::default();
        let sessions = self.sessions.stage_restart(&mut batch);
        self.begin_attempt(1, None, batch)?;
        self.sessions.confirm_rewind(sessions);
        Ok(())
    }

    fn begin_attempt(&self, from_attempt: u32, checkpoint: Option<u64>, mut batch: Batch) -> Result<()> {
        let step = checkpoint.unwrap_or(0);
        let expected = self.store.read(|view| Expected::after(view, from_attempt, step))?;
        batch.summarise(move |summary| {
            (summary.step, summary.checkpoint, summary.unfinished) = (step, checkpoint, true)
        });
        self.history.begin_attempt(Some((step, expected)), None, batch)?;
        self.trainer.reset();
        Ok(())
    }

    fn check_state(&self, checkpoint: &Checkpoint) -> Result<()> {
        Tensor::check(&self.store, checkpoint.tensors().map(|(_, tensor)| tensor))
    }
}

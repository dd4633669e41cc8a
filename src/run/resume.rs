//! Rewinds a run to a checkpoint.

use super::{Checkpoint, Core, Run, Timeline, Which};
use crate::catalog::{CheckpointInfo, CheckpointKey};
use crate::checkpoint::Parts;
use crate::history::Expected;
use crate::store::Batch;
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
        self.resume_verifying(which.into(), u64::MAX, |_| Ok(()))
    }

    /// As [`Run::resume`], but `restore` reads the tensors, so that a large state is read only once.
    ///
    /// If `restore` meets damage, it is called again with an older checkpoint. Any other error
    /// from it ends the resume, and leaves the run as it was. It may read the run, but a commit or
    /// a change to the sessions fails with [`Error::Reentrant`].
    pub fn resume_with(
        &self,
        which: impl Into<Which>,
        restore: impl FnMut(&Checkpoint) -> Result<()>,
    ) -> Result<Option<Checkpoint>> {
        self.resume_verifying(which.into(), VERIFY_FIRST_BYTES, restore)
    }

    /// A state of at most `verified_bytes` is verified before `restore` is given it.
    fn resume_verifying(
        &self,
        which: Which,
        verified_bytes: u64,
        mut restore: impl FnMut(&Checkpoint) -> Result<()>,
    ) -> Result<Option<Checkpoint>> {
        let core = &**self.core;
        core.trainer.check_idle()?;
        let _guard = core.store.commits.lock()?;
        // Named in the collective call, so that a rank which wants another checkpoint is not silently given rank 0's.
        let doing = match which {
            Which::Newest => "resuming".into(),
            Which::Step(step) => format!("resuming at step {step}"),
            Which::Good => "resuming at the last good step".into(),
            Which::Best => "resuming at the best step".into(),
        };
        let candidates = core.group().collective(doing).agree(core.take_failure(), |_| core.candidates(which))?;
        if candidates.is_empty() {
            core.group().collective("starting afresh").agree(Ok(()), |_| core.rewind_to_start())?;
            core.trainer.reset();
            return Ok(None);
        }
        let mut skipped = Vec::new();
        for &key in candidates.iter().rev() {
            match core.rewind(key, verified_bytes, &mut restore) {
                Ok(checkpoint) => {
                    for (step, cause) in skipped.into_iter().filter(|_| core.store.db.is_writer()) {
                        core.warnings.push(Warning::SkippedCheckpoint { step, cause });
                    }
                    return Ok(Some(checkpoint));
                }
                Err(cause) if cause.kind() == ErrorKind::Damage && which == Which::Newest => {
                    skipped.push((key.1, cause))
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::NoWholeCheckpoint { path: self.path().to_owned(), newest: Box::new(skipped.swap_remove(0).1) })
    }
}

impl Core {
    /// The checkpoints that `which` allows, the most wanted last.
    fn candidates(&self, which: Which) -> Result<Vec<CheckpointKey>> {
        self.store.db.flush()?;
        let mut all = self.store.db.read(|view| view.checkpoints(None))?;
        // A script that always asks for the last good step must be able to start, too.
        let starts = all.is_empty() && !matches!(which, Which::Step(_));
        if !starts && which != Which::Newest {
            all = vec![Timeline { core: self, attempt: None, rank: 0 }.choose(&all, which)?];
        }
        Ok(all.iter().map(CheckpointInfo::key).collect())
    }

    /// Restores every rank's state, and only then starts the attempt.
    fn rewind(
        &self,
        key: CheckpointKey,
        verified_bytes: u64,
        restore: &mut impl FnMut(&Checkpoint) -> Result<()>,
    ) -> Result<Checkpoint> {
        let (mut batch, mut sessions, mut read_back) = (Batch::default(), None, Vec::new());
        let restored = Checkpoint::read_with_parts(self, key, self.store.db.rank()).and_then(|(checkpoint, parts)| {
            if self.store.db.is_writer() {
                let (saved, base) = (&checkpoint.record.sessions, checkpoint.try_base()?);
                let staged = sessions.insert(self.sessions.stage_rewind(saved, base, &mut batch)?);
                Tensor::check(&self.store, staged.other_tensors())?;
            }
            if checkpoint.info().bytes <= verified_bytes {
                self.check_state(&checkpoint, parts.as_deref())?;
            }
            restore(&checkpoint)?;
            read_back.extend(parts.iter().flat_map(|parts| parts.read_back()));
            Ok(checkpoint)
        });
        let outcome = restored.as_ref().map(|_| read_back).map_err(Error::clone);
        self.group().collective(format!("resuming from step {}", key.1)).agree(outcome, |read_back| {
            // Before a commit reuses a frozen shard, rank 0 would otherwise read it back itself.
            read_back.iter().for_each(|chunks| self.store.blobs.trust(chunks));
            let saved = &restored.as_ref().map_err(Error::clone)?.record.counters;
            let counters = self.counters.detached();
            counters.rewind(saved);
            batch.put_counters(&counters.records());
            self.begin_attempt(key.0, Some(key.1), batch)?;
            sessions.into_iter().for_each(|sessions| self.sessions.confirm_rewind(sessions));
            self.counters.rewind(saved);
            Ok(())
        })?;
        self.trainer.reset();
        restored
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
        let expected = Expected::after(&self.history, from_attempt, step)?;
        batch.summarise(move |summary| {
            (summary.step, summary.checkpoint, summary.unfinished) = (step, checkpoint, true)
        });
        // After a crash the same steps come again. Any other history, such as an imported one, would be missed.
        let cut_off = if step == 0 && !self.history.was_interrupted() { self.scalars_after_start()? } else { None };
        self.history.begin_attempt(Some((step, expected)), None, batch)?;
        cut_off.into_iter().for_each(|warning| self.warnings.push(warning));
        Ok(())
    }

    fn scalars_after_start(&self) -> Result<Option<Warning>> {
        let (timeline, mut names) = (Timeline { core: self, attempt: None, rank: 0 }, Vec::new());
        for name in timeline.scalar_names()? {
            if !timeline.scalars_in(&name, 1..=u64::MAX)?.steps.is_empty() {
                names.push(name);
            }
        }
        let attempt = self.store.db.summary()?.attempt;
        Ok((!names.is_empty()).then_some(Warning::ScalarsCutOff { names, attempt }))
    }

    /// Each rank verifies its share of the parts, and rank 0 whatever is in none of them.
    fn check_state(&self, checkpoint: &Checkpoint, parts: Option<&Parts>) -> Result<()> {
        let is_first = self.store.db.is_writer();
        match parts {
            Some(parts) => {
                let common = parts.common.iter().filter(|_| is_first).map(|(_, tensor)| tensor);
                Tensor::check(&self.store, parts.share()?.iter().chain(common))
            }
            None => {
                let state = checkpoint.try_base()?.state().filter(|_| is_first);
                Tensor::check(&self.store, state.map(|(_, tensor)| tensor))
            }
        }
    }
}

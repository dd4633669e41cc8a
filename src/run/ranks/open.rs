//! Opens a run on every rank, and lets rank 0 act for all.

use super::Group;
use crate::debugger::Relay;
use crate::run::{Options, Run};
use crate::storage::{RunDir, Store, random_id};
use crate::{Error, Result, migrations};

impl Options {
    pub(in crate::run) fn open_together(&self, dir: RunDir, group: Group) -> Result<Run> {
        let (rank, mut opened) = (group.rank(), None);
        let doing = concat!("opening the run with lastgood ", env!("CARGO_PKG_VERSION"));
        let job = group.round(doing, None).agree(Ok(()), |_| {
            let (run, job) = (self.open_in(dir.clone())?, random_id());
            run.core.history.relay_through(Relay::open(&dir, job, 0)?);
            opened = Some(run);
            Ok(job)
        })?;
        let run = opened.map_or_else(|| self.follow(dir, job, rank), Ok);
        group.round(doing, None).agree(run.as_ref().map(drop).map_err(Error::clone), |_| Ok(()))?;
        run.inspect(|run| _ = run.core.group.set(group))
    }

    fn follow(&self, dir: RunDir, job: u64, rank: u32) -> Result<Run> {
        let relay = Relay::open(&dir, job, rank)?;
        let id = migrations::open_for_reading(&dir)?;
        let run = Run::assemble(Store::open_follower(dir, id, rank, self.placing)?, self.retention.clone())?;
        run.core.history.relay_through(relay);
        run.start_flusher()
    }
}

impl Run {
    /// This process's rank; 0 without [`Options::ranks`].
    pub fn rank(&self) -> u32 {
        self.core.group().rank()
    }

    /// The number of ranks that opened this handle together.
    pub fn world_size(&self) -> u32 {
        self.core.group().size()
    }

    /// Runs `work` on rank 0 while the others wait, and gives them its failure. Every rank must call it.
    ///
    /// It is for the changes that only rank 0 can make, such as importing a data set. Only rank 0 gets the result.
    pub fn on_rank_zero<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let core = &**self.core;
        if core.group().size() == 1 {
            return work().map(Some);
        }
        // Not within the turn, which `work` may need.
        drop(core.store.trainer_turn()?);
        let outcome = (self.rank() == 0).then(work).transpose();
        let _turn = core.store.trainer_turn()?;
        core.round("waiting for rank 0's work").agree(outcome.as_ref().map(drop).map_err(Error::clone), |_| Ok(()))?;
        outcome
    }
}

//! Opens a run on every rank, and lets rank 0 act for all.

use std::sync::Arc;

use super::{Options, Run};
use crate::format::random_id;
use crate::mirror::Destination;
use crate::ranks::{FileRelay, Group};
use crate::store::{Database, RunDir, Store};
use crate::{Error, Result, migrations};

impl Options {
    pub(super) fn open_together(&self, destination: Destination, mut group: Group) -> Result<Run> {
        let (rank, dir, mut opened) = (group.rank(), destination.dir.clone(), None);
        let doing = concat!("opening the run with lastgood ", env!("CARGO_PKG_VERSION"));
        let job = group.collective(doing).agree(Ok(()), |_| {
            let (run, job) = (self.open_in(destination.clone())?, random_id());
            opened = Some((FileRelay::open(&dir, job, 0)?, run));
            Ok(job)
        })?;
        let opened = opened.map_or_else(|| Ok((FileRelay::open(&dir, job, rank)?, self.follow(dir, rank)?)), Ok);
        group.collective(doing).agree(opened.as_ref().map(drop).map_err(Error::clone), |_| Ok(()))?;
        let (relay, run) = opened.map(|(relay, run)| (Arc::new(relay), run))?;
        let _ = run.core.history.relay.set(relay.clone());
        group.relay = Some((relay, run.core.history.clone()));
        let _ = run.core.group.set(group);
        Ok(run)
    }

    fn follow(&self, dir: RunDir, rank: u32) -> Result<Run> {
        let db = Database::open_follower(dir.clone(), migrations::run_id(&dir)?, rank, self.blob_options)?;
        Run::assemble(Store::new(db), self.retention.clone())?.start_flusher()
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
        // Not under the commit lock, which `work` may need.
        drop(core.store.commits.lock()?);
        let outcome = (self.rank() == 0).then(work).transpose();
        let _guard = core.store.commits.lock()?;
        core.group()
            .collective("waiting for rank 0's work")
            .agree(outcome.as_ref().map(drop).map_err(Error::clone), |_| Ok(()))?;
        outcome
    }
}

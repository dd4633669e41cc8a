//! Lets rank 0 act for all.

use super::Run;
use crate::{Error, Result};

impl Run {
    /// This process's rank; 0 without [`Options::ranks`](crate::Options::ranks).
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

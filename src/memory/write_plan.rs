//! Fits a write into the memory limit.

use super::{Charge, Counters};
use crate::Result;
use crate::storage::{Source, Store, WritePlan};

impl Counters {
    /// The quickest way to write these sources that the memory limit has room for.
    pub(crate) fn plan_write(&self, store: &Store, sources: &[(&dyn Source, usize)]) -> Result<(WritePlan, Charge)> {
        let [quickest, least] = WritePlan::options(sources.iter().map(|(source, _)| source.size()), store.compresses());
        let charged = |plan: WritePlan| self.charge(plan.memory()).map(|charge| (plan, charge));
        charged(quickest).or_else(|_| charged(least))
    }
}

//! Fits a write into the memory limit.

use super::{Charge, Counters};
use crate::Result;
use crate::format::records::Blob;
use crate::store::{Batch, Source, Store, WritePlan};

impl Counters {
    /// The quickest way to write these sources that the memory limit has room for.
    pub(crate) fn plan_write(&self, store: &Store, sources: &[(&dyn Source, usize)]) -> Result<(WritePlan, Charge)> {
        let [quickest, least] =
            WritePlan::options(sources.iter().map(|(source, _)| source.size()), store.blobs.options().compress);
        let charged = |plan: WritePlan| self.charge(plan.memory()).map(|charge| (plan, charge));
        charged(quickest).or_else(|_| charged(least))
    }

    /// Stores each source as a blob, in that way. With `inline`, their chunks become rows.
    pub(crate) fn write_blobs(
        &self,
        store: &Store,
        sources: &[(&dyn Source, usize)],
        inline: bool,
        batch: &mut Batch,
    ) -> Result<Vec<Blob>> {
        let (plan, _charge) = self.plan_write(store, sources)?;
        if inline { store.blobs.attach(sources, batch) } else { store.blobs.write(sources, plan, batch) }
    }
}

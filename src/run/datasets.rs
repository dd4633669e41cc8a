//! A run's sparse data sets.

use super::Run;
use crate::Result;
use crate::pages::{Dataset, DatasetWriter, Layout};
use crate::storage::tables::DATASETS;

impl Run {
    /// Starts writing a data set. It exists, in place of any of that name, once it is finished.
    pub fn create_dataset(&self, name: &str, layout: &Layout) -> Result<DatasetWriter> {
        DatasetWriter::new(
            self.core.store.clone(),
            self.core.counters.clone(),
            self.core.warnings.clone(),
            name,
            layout,
        )
    }

    /// Opens a data set.
    pub fn dataset(&self, name: &str) -> Result<Dataset> {
        Dataset::open(&self.core.store, self.core.counters.clone(), name)
    }

    /// The names of the data sets.
    pub fn dataset_names(&self) -> Result<Vec<String>> {
        self.core.store.read(|view| view.range(DATASETS, ..).map(|row| Ok(row?.0)).collect())
    }
}

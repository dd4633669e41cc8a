//! A run's sparse data sets, and which rank reads which of their shards.

use std::path::{Path, PathBuf};

use super::Run;
use crate::pages::{Dataset, DatasetWriter, Layout};
use crate::placement::{Plan, Shard, Topology};
use crate::store::RunDir;
use crate::{Error, Result};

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
        self.core.store.db.read(|view| view.dataset_names())
    }

    /// Stores the topology of a TOML file or, given `None`, of this computer, in place of any earlier one.
    ///
    /// A bad file changes nothing. `docs/placement.md` describes the file.
    pub fn set_topology(&self, file: Option<&Path>) -> Result<()> {
        self.core.store.db.check_writable()?;
        let topology = match file {
            Some(file) => Topology::read(file, self.path(), |name| Ok(self.dataset(name)?.shards().len()))?,
            None => Topology::discover()?,
        };
        topology.save(&self.core.store)
    }

    /// The stored topology. It is empty until one is set.
    pub fn topology(&self) -> Result<Topology> {
        Topology::load(&self.core.store)
    }

    /// Gives a data set's shards to ranks. The result depends only on what the run stores, so all ranks agree.
    pub fn plan(&self, name: &str, world_size: u32) -> Result<Plan> {
        self.plan_for(&self.dataset(name)?, world_size)
    }

    /// The shards of a data set that its [plan](Run::plan) gives to one rank.
    pub fn dataset_part(&self, name: &str, rank: u32, world_size: u32) -> Result<Dataset> {
        if rank >= world_size {
            return Err(Error::Invalid(format!("rank {rank} must be below the world size, {world_size}")));
        }
        let dataset = self.dataset(name)?;
        dataset.with_shards(&self.plan_for(&dataset, world_size)?.shards_of(rank))
    }

    fn plan_for(&self, dataset: &Dataset, world_size: u32) -> Result<Plan> {
        let packs = self.path().join(RunDir::PACKS);
        let outside = |path: Option<PathBuf>| path.filter(|path| !path.starts_with(&packs));
        let paths = dataset.shard_paths().into_iter();
        let mut shards: Vec<_> = paths.map(|path| Shard { bytes: 0, path: outside(path) }).collect();
        for page in dataset.page_infos() {
            shards[page.shard].bytes += page.bytes;
        }
        self.topology()?.plan(
            dataset.name(),
            self.core.store.db.read(|view| view.importer(dataset.name()))?,
            &shards,
            world_size,
        )
    }
}
